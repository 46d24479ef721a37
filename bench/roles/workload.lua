-- Emits one of the workloads until it is committed, then drains it, decoding each payload.
local harness = require("bench.harness")
local outbox = require("outbox")

local request = harness.request()
local workload, count = require("bench.workloads")[request.index], request.count
local subscriptions = workload.subscriptions or 1
local every = workload.failing and math.floor(1 / workload.failing)
local box <close> = assert(outbox.open(request.url, {
  retry = { attempts = 2, base_ms = 1 },
  log = function() end,
}))

local finished, attempts = 0, 0
local deliveries = count * (workload.tenants and 1 or subscriptions)

local function handle(event)
  local seq, is_last = event.payload.seq, event.attempt == 2
  local fails = every and seq % every == 0 and (workload.dead or not is_last)
  attempts = attempts + 1
  finished = finished + ((is_last or not fails) and 1 or 0)
  if finished == deliveries then
    box:stop()
  end
  return not fails
end

for index = 1, subscriptions do
  assert(box:subscribe("s" .. index, "*", handle, { tenant = workload.tenants and "t" .. index }))
end

local emit_ms = harness.time(function()
  for seq = 1, count do
    local tenant = workload.tenants and "t" .. seq % subscriptions + 1
    local options = workload.deduped and { dedupe_key = seq }
    box:emit("t", "order", workload.hot and 1 or seq, workload.payload(seq), tenant, options)
  end
  assert(box:flush())
end)
local drain_ms = harness.time(function()
  if not workload.batch then
    return assert(box:run({ idle_exit_ms = 20000 }))
  end
  repeat
  until assert(box:process_batch(workload.batch)).processed == 0
end)
assert(finished == deliveries and box:pending_count() == 0, "not every delivery was made")

harness.answer({
  emit_per_s = count / emit_ms * 1000,
  drain_per_s = attempts / drain_ms * 1000,
  rss_mb = harness.peak_rss_mb(),
})
