-- Whether more workers get more done, on any store. A subscription has four lanes, and its handler
-- sleeps for 5 ms. The clock runs from the first emit until the store shows nothing pending.
local harness = require("bench.harness")
local outbox = require("outbox")
local uv = require("luv")

local scaling = {}

local EVENTS, LANES, HANDLER_MS = harness.scaled(1200), 4, 5

local function rate(worker_count, url, options)
  local box <close> = assert(outbox.open(url, options))
  local request = { url = url, options = options or {}, lanes = LANES, handler_ms = HANDLER_MS }
  local workers, handled = {}, 0
  for index = 1, worker_count do
    workers[index] = harness.role("sleeper", request)
  end
  for _, worker in ipairs(workers) do
    worker.read()
  end
  local ms = harness.time(function()
    harness.fill(box, EVENTS)
    while assert(box:pending_count()) > 0 do
      uv.sleep(10)
    end
  end)
  for _, worker in ipairs(workers) do
    handled = handled + worker.finish().handled
  end
  assert(handled == EVENTS, "some events were delivered twice")
  return EVENTS / ms * 1000
end

-- `new_store()` returns an empty store's URL, and options for `open`.
function scaling.report(new_store)
  local rates = harness.medians({
    one = function()
      return rate(1, new_store())
    end,
    four = function()
      return rate(4, new_store())
    end,
  })
  harness.report({
    measure = "four workers, 5 ms handler",
    unit = "/s",
    ours = rates.four,
    beside = "one worker",
    theirs = rates.one,
    at_least = 3.5,
  })
end

return scaling
