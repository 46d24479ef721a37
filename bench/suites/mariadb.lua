-- The outbox with its default settings on MariaDB, beside Connector/C's own bulk insert of the same
-- rows into the same table, with its index. Both wait for the disk at each commit. Only the
-- outbox's side builds and encodes payloads. Each run has a new database.
local harness = require("bench.harness")
local outbox = require("outbox")
local scaling = require("bench.scaling")
local scenarios = require("bench.scenarios")

local SERVER = os.getenv("OUTBOX_TEST_MARIADB")
if not SERVER then
  print("\nMariaDB is skipped, since OUTBOX_TEST_MARIADB is not set.")
  return
end
local store = require("spec.support.stores.mariadb")

local COUNT = harness.scaled(200000)

local function drop_last() end

local function new_store()
  drop_last()
  local url, _, drop = store.new_database(SERVER)
  drop_last = drop
  local options = { spool_dir = harness.scratch_dir() }
  assert(assert(outbox.open(url, options)):close())
  return url, options
end

local function ours(scenario, count)
  return function()
    local url, options = new_store()
    return scenarios[scenario](url, count, options)
  end
end

local figures = harness.medians({
  baseline = function()
    local program, url = os.getenv("BUILD") .. "/bench/mariadb_baseline", new_store()
    return harness.start({ program, url, COUNT, outbox.encode(harness.event(COUNT)) }).finish()
  end,
  bulk = ours("bulk", COUNT),
  drain = ours("drain", COUNT),
  e2e = ours("e2e", COUNT),
  latency = ours("latency", harness.scaled(200)),
})

harness.heading("MariaDB")
for _, row in ipairs({
  {
    measure = "emit, until committed",
    ours = figures.bulk.per_s,
    beside = "Connector/C's bulk insert",
    theirs = figures.baseline.per_s,
    at_least = 0.7,
  },
  {
    measure = "drain, decoding each payload",
    ours = figures.drain.per_s,
    beside = "append",
    theirs = figures.bulk.per_s,
    at_least = 1,
  },
  { measure = "end to end, two processes", ours = figures.e2e.per_s },
  {
    measure = "emit and flush to a polling worker, p50",
    unit = "ms",
    ours = figures.latency.p50_ms,
  },
  {
    measure = "emit and flush to a polling worker, p99",
    unit = "ms",
    ours = figures.latency.p99_ms,
  },
}) do
  row.unit = row.unit or "/s"
  harness.report(row)
end
scaling.report(new_store)
drop_last()
