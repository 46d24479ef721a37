-- Delivering on a cqueues loop: lua5.4 examples/cqueues.lua outbox.db
local cqueues = require("cqueues")
local outbox = require("outbox")

local ORDERS = 3

local box <close> = assert(outbox.open(arg[1] or "outbox.db"))
local loop = cqueues.new()

assert(box:subscribe("shipping", "order:paid", function(event)
  cqueues.sleep(0.01) -- or any other call that yields; the loop goes on meanwhile
  print("shipped order " .. event.aggregate_id)
  if event.payload.is_last then
    box:stop_polling()
  end
end))
assert(box:start_polling(5000, { loop = loop }))

loop:wrap(function()
  for paid = 1, ORDERS do
    box:emit("order:paid", "order", paid, { is_last = paid == ORDERS })
    cqueues.sleep(0.005)
  end
end)

assert(loop:loop())
