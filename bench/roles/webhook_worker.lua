-- Delivers a store's backlog of `count` events to its webhooks, and says how long that took.
local harness = require("bench.harness")
local outbox = require("outbox")
local uv = require("luv")

local request = harness.request()
local box = assert(outbox.open(request.url, { allow_networks = "127.0.0.0/8" }))

local function acknowledged()
  local delivered = 0
  for _, subscription in ipairs(assert(box:stats()).subscriptions) do
    delivered = delivered + subscription.delivered
  end
  return delivered
end

local function has_delivered(id)
  for _, delivery in ipairs(assert(box:get(id)).deliveries) do
    if delivery.status == "delivered" then
      return true
    end
  end
end

-- Beside endpoints that hang, the box is never idle. Counting is slow, so it waits for the end.
local function serve_until_acknowledged()
  local ended
  repeat
    assert(box:step())
    uv.sleep(5)
    ended = harness.now()
  until has_delivered(request.last_id) and acknowledged() == request.count
  return ended
end

local function drain()
  assert(box:run({ idle_exit_ms = 0 }))
  return harness.now()
end

local began = harness.now()
local ended = request.last_id and serve_until_acknowledged() or drain()
assert(acknowledged() == request.count, "not every event was acknowledged")
harness.answer({ per_s = request.count / (ended - began) * 1000 })
os.exit(true) -- closing the box would wait for the requests that hang
