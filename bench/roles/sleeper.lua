local harness = require("bench.harness")
local outbox = require("outbox")
local uv = require("luv")

local request = harness.request()
local box <close> = assert(outbox.open(request.url, request.options))
local handled = 0

assert(box:subscribe("bench", "*", function()
  uv.sleep(request.handler_ms)
  handled = handled + 1
end, { lanes = request.lanes }))

harness.answer("ready")
assert(box:run({ idle_exit_ms = 1000 }))
harness.answer({ handled = handled })
