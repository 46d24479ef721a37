-- The outbox with its default settings on MongoDB, beside libmongoc's own bulk insert of the same
-- documents into the same collection, with the same indexes, batch size and write concern. Only the
-- outbox's side builds and encodes payloads, and commits in transactions. Each run starts empty.
local harness = require("bench.harness")
local outbox = require("outbox")
local scenarios = require("bench.scenarios")

if not os.getenv("OUTBOX_TEST_MONGODB") then
  print("\nMongoDB is skipped, since OUTBOX_TEST_MONGODB is not set.")
  return
end
local store = require("spec.support.stores.mongodb")

local COUNT = harness.scaled(200000)

local place

local function drop_store()
  return place and store.drop(place)
end

local _ <close> = setmetatable({}, { __close = drop_store })

-- Returns the URL of an empty store, in place of the last one, and options for `open`.
local function new_store()
  drop_store()
  place = { database = ("outbox_bench_%016x"):format(math.random(0)) }
  place.url = store.url_of(place.database)
  local options = { spool_dir = harness.scratch_dir() }
  assert(assert(outbox.open(place.url, options)):close())
  return place.url, options
end

local function ours(scenario, count)
  return function()
    local url, options = new_store()
    return scenarios[scenario](url, count, options)
  end
end

local function baseline()
  local program = os.getenv("BUILD") .. "/bench/mongodb_baseline"
  local payload = outbox.encode(harness.event(COUNT))
  return harness.start({ program, (new_store()), COUNT, payload }).finish()
end

local figures = harness.medians({
  baseline = baseline,
  bulk = ours("bulk", COUNT),
  drain = ours("drain", COUNT),
  e2e = ours("e2e", COUNT),
  latency = ours("latency", harness.scaled(200)),
})

harness.heading("MongoDB")
harness.report({
  measure = "append",
  unit = "/s",
  ours = figures.bulk.per_s,
  theirs = figures.baseline.per_s,
  beside = "libmongoc's bulk insert",
  at_least = 0.7,
})
harness.report({
  measure = "drain",
  unit = "/s",
  ours = figures.drain.per_s,
  theirs = figures.bulk.per_s,
  beside = "append",
  at_least = 1,
})
harness.report({ measure = "end to end", unit = "/s", ours = figures.e2e.per_s })
harness.report({ measure = "latency, median", unit = "ms", ours = figures.latency.p50_ms })
harness.report({ measure = "latency, 99%", unit = "ms", ours = figures.latency.p99_ms })
require("bench.scaling").report(new_store)
