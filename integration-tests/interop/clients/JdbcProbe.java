import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.StringJoiner;

/** Uses the stock driver as SQL tools do, and prints each row as a label and values joined by tabs. */
public class JdbcProbe {
  public static void main(String[] args) throws SQLException {
    String url = "jdbc:arrow-flight-sql://" + args[0] + "?useEncryption=false";
    try (var connection = DriverManager.getConnection(url, "anyone", args[1])) {
      query(connection);
      browse(connection);
    }
    try (var connection = DriverManager.getConnection(url + "&token=" + args[1])) {
      print("bearer", connection.createStatement().executeQuery("SELECT count(*) FROM prod.sales.orders"));
    }
    try (var connection = DriverManager.getConnection(url, "anyone", "not-the-token")) {
      System.out.println("wrong password\taccepted");
    } catch (SQLException error) {
      System.out.println("wrong password\t" + causes(error));
    }
  }

  private static void query(Connection connection) throws SQLException {
    try (var statement = connection.createStatement()) {
      print("rows", statement.executeQuery("SELECT id, note FROM prod.sales.orders"));
      print("count", statement.executeQuery("SELECT count(*) FROM prod.sales.orders WHERE amount >= 50"));
      print("empty", statement.executeQuery("SELECT * FROM prod.sales.orders WHERE id < 0"));
      try {
        statement.execute("DELETE FROM prod.sales.orders");
      } catch (SQLException error) {
        System.out.println("refused\t" + causes(error));
      }
    }
    try (var prepared = connection.prepareStatement("SELECT id, amount FROM prod.sales.orders LIMIT 3")) {
      var columns = prepared.getMetaData();
      for (int i = 1; i <= columns.getColumnCount(); i++) {
        System.out.println("prepared columns\t" + columns.getColumnName(i) + "\t" + columns.getColumnTypeName(i));
      }
      print("prepared", prepared.executeQuery(), "id");
      print("prepared", prepared.executeQuery(), "id");
    }
  }

  private static void browse(Connection connection) throws SQLException {
    var metadata = connection.getMetaData();
    System.out.println("product\t" + metadata.getDatabaseProductName() + "\t" + metadata.isReadOnly());
    System.out.println("quote\t" + metadata.getIdentifierQuoteString());
    print("catalogs", metadata.getCatalogs());
    print("schemas", metadata.getSchemas(), "TABLE_CATALOG", "TABLE_SCHEM");
    print("table types", metadata.getTableTypes());
    print("tables", metadata.getTables("prod", "sal%", "%", null), "TABLE_CAT", "TABLE_SCHEM", "TABLE_NAME");
    print("columns", metadata.getColumns("prod", "sales", "orders", "%"), "COLUMN_NAME");
    print("keys", metadata.getPrimaryKeys("prod", "sales", "orders"));
    print("keys", metadata.getImportedKeys("prod", "sales", "orders"));
    print("keys", metadata.getExportedKeys("prod", "sales", "orders"));
    print("keys", metadata.getCrossReference("prod", "sales", "orders", "prod", "sales", "orders"));
  }

  /** Prints the named columns, or else all. */
  private static void print(String label, ResultSet rows, String... names) throws SQLException {
    try (rows) {
      int width = names.length > 0 ? names.length : rows.getMetaData().getColumnCount();
      while (rows.next()) {
        var line = new StringJoiner("\t").add(label);
        for (int i = 0; i < width; i++) {
          line.add(names.length > 0 ? rows.getString(names[i]) : rows.getString(i + 1));
        }
        System.out.println(line);
      }
    }
  }

  private static String causes(Throwable error) {
    String message = String.valueOf(error).replace('\n', ' ');
    return error.getCause() == null ? message : message + ": " + causes(error.getCause());
  }
}
