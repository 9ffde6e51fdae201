"""Flight SQL through the stock ADBC driver. Usage: python with_adbc.py TABLE URL"""

import sys

from adbc_driver_flightsql import dbapi

table, url = sys.argv[1:]
with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
    cursor.execute(f'SELECT id, amount FROM "{table}" WHERE amount >= 50')
    print(f"{cursor.fetch_arrow_table().num_rows} large orders")
