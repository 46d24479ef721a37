local harness = require("bench.harness")
local outbox = require("outbox")

local request = harness.request()
local box <close> = assert(outbox.open(request.url, request.options))
local times, count, handled = outbox.array(), request.count, 0
local decodes, notes_times = request.mode ~= "untouched", request.mode == "latency"

assert(box:subscribe("bench", "*", function(event)
  local seq = decodes and event.payload.seq
  if notes_times then
    times[seq] = harness.now()
  end
  handled = handled + 1
  if handled == count then
    box:stop()
  end
end))

harness.answer("ready")
local began = harness.now()
assert(box:run({ idle_exit_ms = 20000 }))
local ended = harness.now()
assert(handled == count and box:pending_count() == 0, "not every event was acknowledged")
harness.answer({ began = began, ended = ended, times = times, rss_mb = harness.peak_rss_mb() })
