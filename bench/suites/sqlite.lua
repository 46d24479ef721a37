-- The outbox with its default settings on SQLite, beside plainjob and the bare table `handrolled`.
-- The peers do not sync their commits; the outbox does, but in the latency scenario.
local cjson = require("cjson")
local harness = require("bench.harness")
local outbox = require("outbox")
local scenarios = require("bench.scenarios")

local MANY = harness.scaled(500000)
local FEW = harness.scaled(20000) -- for plainjob's worker, which is slow

local function ours(scenario, count, options, mode)
  return function()
    return scenarios[scenario](harness.scratch_dir() .. "/outbox.db", count, options, mode)
  end
end

local function peer(name, scenario, count)
  return function()
    return harness.peer("queue.mjs", name, scenario, count, harness.scratch_dir())
  end
end

-- Microseconds a call, over bursts that fit in the spool, with the flusher running beside them.
local function per_call(call, between)
  local payloads, total_ms, bursts = {}, 0, 20
  for seq = 1, 10000 do
    payloads[seq] = harness.event(seq)
  end
  for _ = 1, bursts do
    total_ms = total_ms + harness.time(call, payloads)
    between()
  end
  return total_ms * 1000 / (bursts * #payloads)
end

local call = harness.medians({
  emit = function()
    local box <close> = assert(outbox.open(harness.scratch_dir() .. "/outbox.db"))
    return per_call(function(payloads)
      for seq = 1, #payloads do
        box:emit("order.created", "order", seq, payloads[seq])
      end
    end, function()
      assert(box:flush())
    end)
  end,
  cjson = function()
    return per_call(function(payloads)
      for seq = 1, #payloads do
        cjson.encode(payloads[seq])
      end
    end, collectgarbage)
  end,
})

local compare = harness.compare_rates

harness.heading("SQLite")
harness.report({
  measure = "one emit call",
  unit = "µs",
  ours = call.emit,
  beside = "cjson.encode",
  theirs = call.cjson,
  at_most = 1,
})

local bulk =
  harness.medians({ ours = ours("bulk", MANY), plainjob = peer("plainjob", "bulk", MANY) })
compare("emit, until committed", bulk.ours, "plainjob", bulk.plainjob, 2)

local drain = harness.medians({
  decoding = ours("drain", MANY),
  untouched = ours("drain", MANY, nil, "untouched"),
  plainjob = peer("plainjob", "drain", FEW),
  handrolled = peer("handrolled", "drain", MANY),
})
compare("drain, decoding each payload", drain.decoding, "plainjob", drain.plainjob, 18)
compare("drain, payload untouched", drain.untouched, "handrolled", drain.handrolled, 2)

local e2e = harness.medians({
  ours = ours("e2e", MANY),
  plainjob = peer("plainjob", "e2e", FEW),
  handrolled = peer("handrolled", "e2e", MANY),
})
compare("end to end, two processes", e2e.ours, "plainjob", e2e.plainjob, 15)
compare("end to end, two processes", e2e.ours, "handrolled", e2e.handrolled, 0.8)

local latency = harness.medians({
  ours = ours("latency", 200, { sync = "normal" }),
  plainjob = peer("plainjob", "latency", 200),
})
harness.report({
  measure = "emit and flush to an idle worker, p50",
  unit = "ms",
  ours = latency.ours.p50_ms,
  beside = "plainjob",
  theirs = latency.plainjob.p50_ms,
  at_most = 0.5,
})
harness.report({
  measure = "an idle worker's CPU",
  unit = "%",
  ours = ours("idle", 5)().cpu_percent,
  at_most = 0.1,
})
harness.report({
  measure = "peak RSS, producer or worker",
  unit = "MB",
  ours = math.max(bulk.ours.rss_mb, drain.decoding.rss_mb, drain.untouched.rss_mb, e2e.ours.rss_mb),
  at_most = 40,
})
