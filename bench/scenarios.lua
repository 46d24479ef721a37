-- The scenarios of peers/queue.mjs, for the outbox on any store. Each takes an empty store's URL,
-- a count and options for `open`, and answers with the same fields as the peers. Producer and
-- consumer are processes of their own, and a clock stops only when the store has committed.
local harness = require("bench.harness")

local scenarios = {}

local function start(role, url, count, options, mode)
  return harness.role(role, { url = url, count = count, options = options or {}, mode = mode })
end

local function rate(count, first, last)
  return count / (last.ended - first.began) * 1000
end

function scenarios.bulk(url, count, options)
  local producer = start("producer", url, count, options).finish()
  return { per_s = rate(count, producer, producer), rss_mb = producer.rss_mb }
end

-- `mode` is "untouched" for a handler that does not look at the payload.
function scenarios.drain(url, count, options, mode)
  start("producer", url, count, options).finish()
  local consumer = start("consumer", url, count, options, mode).finish()
  return { per_s = rate(count, consumer, consumer), rss_mb = consumer.rss_mb }
end

local function run_both(url, count, options, mode)
  local consumer = start("consumer", url, count, options, mode)
  consumer.read()
  local producer = start("producer", url, count, options, mode).finish()
  return producer, consumer.finish()
end

function scenarios.e2e(url, count, options)
  local producer, consumer = run_both(url, count, options)
  local rss_mb = math.max(producer.rss_mb, consumer.rss_mb)
  return { per_s = rate(count, producer, consumer), rss_mb = rss_mb }
end

-- From just before an emit and its flush to the handler in an idle worker.
function scenarios.latency(url, count, options)
  local producer, consumer = run_both(url, count, options, "latency")
  local delays = {}
  for seq, sent in ipairs(producer.times) do
    delays[seq] = consumer.times[seq] - sent
  end
  return { p50_ms = harness.quantile(delays, 0.5), p99_ms = harness.quantile(delays, 0.99) }
end

-- The share of one core that a worker uses while it has nothing to do.
function scenarios.idle(url, seconds, options)
  return start("idler", url, seconds, options).finish()
end

return scenarios
