import java.sql.DriverManager;
import java.sql.SQLException;

/**
 * Flight SQL through the stock JDBC driver. Usage:
 *
 * <pre>java --add-opens=java.base/java.nio=ALL-UNNAMED -cp flight-sql-jdbc-driver.jar WithJdbc.java TABLE HOST:PORT</pre>
 */
public class WithJdbc {
  public static void main(String[] args) throws SQLException {
    String url = "jdbc:arrow-flight-sql://" + args[1] + "?useEncryption=false";
    try (var connection = DriverManager.getConnection(url);
        var statement = connection.createStatement();
        var rows = statement.executeQuery("SELECT id, amount FROM \"" + args[0] + "\" WHERE amount >= 50")) {
      int count = 0;
      while (rows.next()) {
        count++;
      }
      System.out.println(count + " large orders");
    }
  }
}
