local harness = require("bench.harness")
local outbox = require("outbox")

local request = harness.request()
local box <close> = assert(outbox.open(request.url, request.options))
assert(box:subscribe("bench", "*", function() end))
assert(box:run({ idle_exit_ms = 200 }))

local cpu_seconds = os.clock()
local ms = harness.time(box.run, box, { idle_exit_ms = request.count * 1000 })
harness.answer({ cpu_percent = (os.clock() - cpu_seconds) * 1000 / ms * 100 })
