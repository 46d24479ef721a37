-- The outbox with its default settings beside graphile-worker, tuned as its manual advises, on one
-- server. Both wait for the disk when they enqueue. Each run has a schema of its own, which is
-- dropped afterwards, so that no vacuum of it falls into the next.
local harness = require("bench.harness")
local scaling = require("bench.scaling")
local scenarios = require("bench.scenarios")

local SERVER = os.getenv("OUTBOX_TEST_POSTGRES")
if not SERVER then
  print("\nPostgreSQL is skipped, since OUTBOX_TEST_POSTGRES is not set.")
  return
end

local MANY = harness.scaled(300000)
local FEW = harness.scaled(50000) -- for graphile-worker, which is slower

local admin = assert(require("luasql.postgres").postgres():connect(SERVER))
assert(admin:execute("SET client_min_messages = error"))

local function drop_schemas()
  assert(admin:execute("DROP SCHEMA IF EXISTS outbox_bench, peer_graphile CASCADE"))
end

local function new_store()
  drop_schemas()
  assert(admin:execute("CREATE SCHEMA outbox_bench"))
  local url = SERVER .. (SERVER:find("?") and "&" or "?") .. "options=-csearch_path%3Doutbox_bench"
  return url, { spool_dir = harness.scratch_dir() }
end

local function race(scenario, our_count, their_count)
  return harness.medians({
    ours = function()
      local url, options = new_store()
      return scenarios[scenario](url, our_count, options)
    end,
    theirs = function()
      drop_schemas()
      return harness.peer("queue.mjs", "graphile", scenario, their_count, SERVER)
    end,
  })
end

local function compare(figures, field, row)
  row.ours, row.theirs, row.beside = figures.ours[field], figures.theirs[field], "graphile-worker"
  harness.report(row)
end

harness.heading("PostgreSQL")
for _, case in ipairs({
  { "bulk", "emit, until committed" },
  { "drain", "drain, decoding each payload" },
  { "e2e", "end to end, two processes" },
}) do
  compare(race(case[1], MANY, FEW), "per_s", { measure = case[2], unit = "/s", at_least = 3 })
end

local latency = race("latency", 200, 200)
local measure = "emit and flush to an idle worker, "
compare(latency, "p50_ms", { measure = measure .. "p50", unit = "ms", at_most = 0.5 })
compare(latency, "p99_ms", { measure = measure .. "p99", unit = "ms" })
scaling.report(new_store)

drop_schemas()
admin:close()
