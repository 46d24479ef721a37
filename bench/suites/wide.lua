-- Every feature, on inputs that the headline figures do not cover. Each figure stands beside the
-- same store's on the peers' payload, or on a tenth of the events. PARTS="workloads scale" picks.
local harness = require("bench.harness")
local outbox = require("outbox")
local support = require("spec.support")
local workloads = require("bench.workloads")

local function on_empty_store(store, run)
  return function()
    local _ <close> = setmetatable({}, { __close = support.clean_up })
    return run(support.place(store).url)
  end
end

-- A server does less in a second, so it gets less.
local function sized(store, count)
  return harness.scaled(store == "sqlite" and count or count // 5)
end

local parts = {}

function parts.workloads(store)
  local contenders = {}
  for index, workload in ipairs(workloads) do
    contenders[index] = on_empty_store(store, function(url)
      local request = { url = url, index = index, count = sized(store, workload.count) }
      return harness.role("workload", request).finish()
    end)
  end
  local figures = harness.medians(contenders)
  print(("\n### Workloads on %s\n"):format(store))
  print("| workload | emit, events/s | drain, attempts/s | peak RSS, MB |\n|---|--:|--:|--:|")
  for index, workload in ipairs(workloads) do
    local emit, drain = figures[index].emit_per_s, figures[index].drain_per_s
    local row = "| %s | %s | %s | %.0f |"
    print(row:format(workload.name, harness.show(emit), harness.show(drain), figures[index].rss_mb))
  end
end

local function bulk(store, producers)
  local count = sized(store, 400000) // producers
  return on_empty_store(store, function(url)
    local processes, began, ended = {}, math.huge, 0
    assert(outbox.open(url)):close()
    for index = 1, producers do
      processes[index] = harness.role("producer", { url = url, count = count, options = {} })
    end
    for _, process in ipairs(processes) do
      local times = process.finish()
      began, ended = math.min(began, times.began), math.max(ended, times.ended)
    end
    return count * producers / (ended - began) * 1000
  end)
end

function parts.producers(store)
  local rates = harness.medians({ one = bulk(store, 1), eight = bulk(store, 8) })
  harness.heading("Producers on " .. store)
  harness.report({
    measure = "eight producers",
    unit = "/s",
    ours = rates.eight,
    beside = "one",
    theirs = rates.one,
  })
end

-- Whole processes: `outbox emit` reads JSON Lines, and `outbox worker` decodes each payload.
function parts.command(store)
  local dir, count = harness.lasting_dir(), sized(store, 100000)
  local lines = {}
  for seq = 1, count do
    local event = { type = "t", aggregate_type = "order", aggregate_id = seq }
    event.payload = harness.event(seq)
    lines[seq] = outbox.encode(event)
  end
  support.write_file(dir .. "/events.jsonl", table.concat(lines, "\n"))
  support.write_file(
    dir .. "/handlers.lua",
    'return function(box) box:subscribe("s", "*", function(event) return event.payload end) end'
  )
  local function rate(url, ...)
    local command = table.concat({ "bin/outbox --db", support.quote(url), ... }, " ")
    return count / harness.time(function()
      support.run(command)
    end) * 1000
  end
  local rates = harness.medians({
    command = on_empty_store(store, function(url)
      local emit = rate(url, "emit", dir .. "/events.jsonl")
      local drain = rate(url, "worker --drain --handlers", dir .. "/handlers.lua")
      local box <close> = assert(outbox.open(url))
      assert(box:stats().delivered == count)
      return { emit = emit, drain = drain }
    end),
    lua = on_empty_store(store, function(url)
      return harness.role("workload", { url = url, index = 1, count = count }).finish()
    end),
  })
  harness.heading("The command line on " .. store)
  for _, row in ipairs({ { "emit", "outbox emit" }, { "drain", "outbox worker --drain" } }) do
    local ours, theirs = rates.command[row[1]], rates.lua[row[1] .. "_per_s"]
    harness.report({ measure = row[2], unit = "/s", ours = ours, beside = "Lua", theirs = theirs })
  end
end

function parts.scale(store)
  local function lifetime(count)
    return on_empty_store(store, function(url)
      return harness.role("lifetime", { url = url, count = count }).finish()
    end)
  end
  local few = harness.scaled(200000) // 50 * 50
  local figures = harness.medians({ few = lifetime(few), many = lifetime(few * 10) })
  local function compare(name, unit, at_least, at_most)
    harness.report({
      measure = name == "rss_mb" and "peak RSS" or name,
      unit = unit,
      ours = figures.many[name],
      beside = "a tenth",
      theirs = figures.few[name],
      at_least = at_least,
      at_most = at_most,
    })
  end
  harness.heading(("%s events on %s"):format(harness.show(few * 10), store))
  for _, name in ipairs({ "emit", "drain", "retry", "replay", "cleanup" }) do
    compare(name, "/s", 0.8)
  end
  compare("get", "ms", nil, 1.25)
  compare("pending_count", "ms")
  compare("pending_count, routed", "ms")
  compare("pending_count, two backlogs", "ms")
  compare("rss_mb", "MB", nil, 1.25)
end

for _, store in ipairs(support.stores) do
  for part in (os.getenv("PARTS") or "workloads producers command scale"):gmatch("%S+") do
    parts[part](store)
  end
end
