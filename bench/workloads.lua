-- Inputs unlike the peers' one. Each has a `payload(seq)`, and a `count` that takes about a second.
local harness = require("bench.harness")

local function text(piece, bytes)
  local body = piece:rep(bytes // #piece)
  return function(seq)
    return { seq = seq, body = body }
  end
end

local function floats(count)
  local values = {}
  for index = 1, count do
    values[index] = math.sin(index)
  end
  return function(seq)
    return { seq = seq, values = values }
  end
end

local PROSE = "The quick brown fox jumps over the lazy dog. "

-- `subscriptions` all take every event; with `tenants`, each takes its own tenant's. `failing` is
-- the share of events whose first attempt fails, or with `dead`, whose every attempt does.
local workloads = {
  { name = "the peers' payload", count = 200000 },
  { name = "50 B", count = 200000, payload = text("x", 25) },
  { name = "8 KB", count = 20000, payload = text(PROSE, 8000) },
  { name = "1 MB", count = 200, payload = text(PROSE, 1000000) },
  { name = "8 KB of escapes", count = 10000, payload = text('<a href="\\x">\t"q"</a>\r\n', 8000) },
  {
    name = "8 KB of non-Latin text",
    count = 10000,
    payload = text("日本語の本文、Привет мир ", 8000),
  },
  { name = "384 floats", count = 4000, payload = floats(384) },
  { name = "10 subscriptions", count = 30000, subscriptions = 10 },
  { name = "1,000 subscriptions", count = 300, subscriptions = 1000 },
  { name = "1,000 tenants' subscriptions", count = 100000, subscriptions = 1000, tenants = true },
  { name = "the same, 5x the backlog", count = 500000, subscriptions = 1000, tenants = true },
  { name = "one hot aggregate", count = 200000, hot = true },
  { name = "10% fail once", count = 100000, failing = 0.1 },
  { name = "100% fail once", count = 40000, failing = 1 },
  { name = "100% fail for good", count = 20000, failing = 1, dead = true },
  { name = "one hot aggregate, 0.1% fail once", count = 50000, hot = true, failing = 0.001 },
  { name = "by process_batch(50)", count = 50000, batch = 50 },
  { name = "dedupe keys", count = 100000, deduped = true },
}

for _, workload in ipairs(workloads) do
  workload.payload = workload.payload or harness.event
end

return workloads
