local harness = require("bench.harness")
local outbox = require("outbox")
local uv = require("luv")

local request = harness.request()
local box <close> = assert(outbox.open(request.url, request.options))
local times, began = outbox.array(), harness.now()

if request.mode == "latency" then
  uv.sleep(500)
  for seq = 1, request.count do
    times[seq] = harness.now()
    box:emit("order.created", "order", seq, harness.event(seq))
    assert(box:flush())
    uv.sleep(math.random(5, 15))
  end
else
  harness.fill(box, request.count)
end

local ended = harness.now()
harness.answer({ began = began, ended = ended, times = times, rss_mb = harness.peak_rss_mb() })
