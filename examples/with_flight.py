"""Stock pyarrow as the whole client. Usage: python with_flight.py TABLE URL"""

import json
import sys

from pyarrow import flight

table, url = sys.argv[1:]
request = {"table": table, "columns": ["id", "amount"], "filter": "amount >= 50"}
rows = flight.connect(url).do_get(flight.Ticket(json.dumps(request))).read_all()
print(f"{rows.num_rows} large orders")
