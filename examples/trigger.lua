-- Emitting by plain SQL, from a trigger: lua5.4 examples/trigger.lua DIRECTORY
-- Once the trigger exists, every program that writes the table emits, the sqlite3 shell included.
local outbox = require("outbox")

local directory = arg[1] or "."
local conn = assert(require("luasql.sqlite3").sqlite3():connect(directory .. "/shop.db"))
local box <close> = assert(outbox.open(directory .. "/outbox.db"))
local db = assert(box:attach(conn)) -- gives shop.db its intake table

assert(conn:execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, total INTEGER)"))
assert(conn:execute([[
  CREATE TRIGGER IF NOT EXISTS order_placed AFTER INSERT ON orders BEGIN
    INSERT INTO svelty_outbox_intake (eventType, aggregateType, aggregateId, payload)
    VALUES ('order:placed', 'order', NEW.id, json_object('total', NEW.total));
  END]]))
assert(conn:execute("INSERT INTO orders (total) VALUES (1999), (250)"))

assert(box:subscribe("receipts", "order:*", function(event)
  print(("order %s comes to %d"):format(event.aggregate_id, event.payload.total))
end))
assert(box:process_batch())

assert(db:trim()) -- workers only read shop.db, and this host never calls emit
conn:close()
