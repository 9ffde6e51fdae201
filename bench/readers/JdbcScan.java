import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.Statement;

/** Runs each line of input as a query, gets every value, and prints: rows, sum of ids, sum of cents, columns. */
public class JdbcScan {
    public static void main(String[] args) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        try (Connection connection = DriverManager.getConnection(args[0])) {
            for (String sql; (sql = input.readLine()) != null; ) {
                try (Statement statement = connection.createStatement(); ResultSet result = statement.executeQuery(sql)) {
                    System.out.println(totals(result));
                }
            }
        }
    }

    private static String totals(ResultSet result) throws Exception {
        String[] names = new String[result.getMetaData().getColumnCount()];
        for (int i = 0; i < names.length; i++) {
            names[i] = result.getMetaData().getColumnName(i + 1);
        }
        long rows = 0, ids = 0, cents = 0;
        for (; result.next(); rows++) {
            for (int i = 0; i < names.length; i++) {
                switch (names[i]) {
                    case "id" -> ids += result.getLong(i + 1);
                    case "amount" -> cents += Math.round(result.getDouble(i + 1) * 100);
                    case "ts" -> result.getTimestamp(i + 1); // The driver has no getObject for a time with a zone.
                    default -> result.getObject(i + 1);
                }
            }
        }
        return rows + " " + ids + " " + cents + " " + String.join(" ", names);
    }
}
