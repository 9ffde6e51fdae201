// In Iceberg's package, since the fixture's adapter is not public.
package org.apache.iceberg.rest;

import java.net.InetSocketAddress;
import java.util.HashMap;
import org.apache.iceberg.CatalogUtil;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;

/**
 * Serves Iceberg's REST fixture on a free loopback port; its own launcher listens on every interface. The arguments
 * are catalog properties, as key=value. Prints the server's URL.
 */
public class LoopbackCatalog {
  public static void main(String[] arguments) throws Exception {
    var properties = new HashMap<String, String>();
    for (String argument : arguments) {
      String[] pair = argument.split("=", 2);
      properties.put(pair[0], pair[1]);
    }
    var catalog = CatalogUtil.buildIcebergCatalog("fixture", properties, null);
    var adapter = new RESTServerCatalogAdapter(new RESTCatalogServer.CatalogContext(catalog, properties));
    var handler = new ServletContextHandler();
    handler.addServlet(new RESTCatalogServlet(adapter), "/*");
    var server = new Server(new InetSocketAddress("127.0.0.1", 0));
    server.setHandler(handler);
    server.start();
    System.out.println("listening on http://127.0.0.1:" + server.getURI().getPort());
    server.join();
  }
}
