-- The outbox with its default settings on MariaDB and MongoDB, beside the client library's own bulk
-- insert of the same rows into the same table, with its index and as durably. Only the outbox
-- builds and encodes payloads. Each run has a new database.
local harness = require("bench.harness")
local outbox = require("outbox")
local scaling = require("bench.scaling")
local scenarios = require("bench.scenarios")
local support = require("spec.support")

local COUNT = harness.scaled(200000)
local SERVERS = {
  mariadb = { title = "MariaDB", client = "Connector/C" },
  mongodb = { title = "MongoDB", client = "libmongoc" },
}

local function measure(store, server)
  local _ <close> = setmetatable({}, { __close = support.clean_up })
  local function new_store()
    support.clean_up()
    local url, options = support.place(store).url, { spool_dir = harness.scratch_dir() }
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
      local program = ("%s/bench/%s_baseline"):format(os.getenv("BUILD"), store)
      local payload = outbox.encode(harness.event(COUNT))
      return harness.start({ program, (new_store()), COUNT, payload }).finish()
    end,
    bulk = ours("bulk", COUNT),
    drain = ours("drain", COUNT),
    e2e = ours("e2e", COUNT),
    latency = ours("latency", 200),
  })

  harness.heading(server.title)
  local insert = server.client .. "'s bulk insert"
  harness.compare_rates("emit, until committed", figures.bulk, insert, figures.baseline, 0.7)
  harness.compare_rates("drain, decoding each payload", figures.drain, "emit", figures.bulk, 1)
  harness.report({ measure = "end to end, two processes", unit = "/s", ours = figures.e2e.per_s })
  local latency = "emit and flush to an idle worker, p50"
  harness.report({ measure = latency, unit = "ms", ours = figures.latency.p50_ms })
  scaling.report(new_store)
end

for _, store in ipairs(support.stores) do
  if SERVERS[store] then
    measure(store, SERVERS[store])
  end
end
