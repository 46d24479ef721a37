-- Times each call on a store of `count` events, a tenth of which become dead letters.
local harness = require("bench.harness")
local outbox = require("outbox")

local request = harness.request()
local count, figures = request.count, {}
local box <close> = assert(outbox.open(request.url, { log = function() end }))

local function rate(name, expected, call)
  local done
  local ms = harness.time(function()
    done = call()
  end)
  assert(done == expected, ("%s did %s of %d"):format(name, done, expected))
  figures[name] = expected / ms * 1000
end

local function typical_ms(name, call)
  local times = {}
  for index = 1, 25 do
    times[index] = harness.time(call, index)
  end
  figures[name] = harness.quantile(times, 0.5)
end

local ids, handled, gives_up = {}, 0, outbox.permanent("no")
assert(box:subscribe("s", "*", function(event)
  local seq = event.payload.seq
  handled = handled + 1
  ids[#ids + 1] = seq % (count // 25) == 0 and event.id or nil
  return seq % 10 ~= 0, gives_up
end))

rate("emit", count, function()
  harness.fill(box, count)
  return box:about().head
end)
typical_ms("pending_count", function()
  assert(box:pending_count() == count)
end)
rate("drain", count, function()
  return box:run({ idle_exit_ms = 0 }) and handled
end)
typical_ms("get", function(index)
  assert(box:get(ids[index]))
end)
rate("retry", count // 10, function()
  return box:retry({})
end)
rate("replay", count - count // 10, function()
  return box:replay("s")
end)
typical_ms("pending_count, routed", function()
  assert(box:pending_count() == count)
end)
assert(box:subscribe("second", "*", error))
typical_ms("pending_count, two backlogs", function()
  assert(box:pending_count() == count)
end)
assert(box:unsubscribe("s") and box:unsubscribe("second"))
rate("cleanup", count, function()
  return box:cleanup(math.maxinteger)
end)

figures.rss_mb = harness.peak_rss_mb()
harness.answer(figures)
