-- Delivering on a luv loop: lua5.4 examples/luv.lua outbox.db
local outbox = require("outbox")
local uv = require("luv")

local ORDERS = 3

local box <close> = assert(outbox.open(arg[1] or "outbox.db"))

-- A handler may yield, if it arranges to be resumed. The loop goes on meanwhile.
local function sleep(ms)
  local handler, timer = coroutine.running(), uv.new_timer()
  timer:start(ms, 0, function()
    timer:close()
    assert(coroutine.resume(handler))
  end)
  coroutine.yield()
end

assert(box:subscribe("shipping", "order:paid", function(event)
  sleep(10)
  print("shipped order " .. event.aggregate_id)
  if event.payload.is_last then
    box:stop_polling()
  end
end))
assert(box:start_polling(5000, { loop = uv }))

local shop, paid = uv.new_timer(), 0
shop:start(0, 5, function()
  paid = paid + 1
  box:emit("order:paid", "order", paid, { is_last = paid == ORDERS })
  if paid == ORDERS then
    shop:close()
  end
end)

uv.run()
