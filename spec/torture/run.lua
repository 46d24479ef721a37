-- run.lua STORE SEED KILLS EVENTS [PLANTS]
--
-- A storm of faults, then a calm in which nothing may be repeated, then the checker. The seed fixes
-- the faults and their victims; the moments at which they land are the scheduler's.
local Cast = require("spec.torture.cast")
local Chaos = require("spec.torture.chaos")
local check = require("spec.torture.checker")
local databases = require("spec.torture.databases")
local journal = require("spec.torture.journal")
local plan = require("spec.torture.plan")
local subscribe = require("spec.torture.subscribe")
local support = require("spec.support")
local uv = require("luv")

local function count(index)
  return assert(math.tointeger(tonumber(arg[index])), "SEED, KILLS and EVENTS are integers")
end

local seed, kills, events = count(2), count(3), count(4)
local store, in_hosts_file = arg[1]:match("^%a+"), arg[1] == "sqlite-shared"
local database = assert(databases[store], "there is no such STORE")

local ROUND_MS, CALM_EVENTS, SMALL_BACKLOG, STUCK_MS = 250, 1000, 5000, 60000

-- Of its own, since it is restarted.
local function start_server()
  local servers = support.scratch_dir()
  uv.fs_chmod(servers, tonumber("711", 8))
  uv.os_setenv("OUTBOX_SERVERS_DIR", servers)
  support.defer(function()
    support.shell(("bin/server-%s down"):format(store))
  end)
  local output = support.shell(("bin/server-%s up"):format(store))
  local variable, url = output:match("export ([%u_]+)=(%S+)")
  uv.os_setenv(assert(variable, output), url:match("^'(.*)'$") or url)
end

local function lay_out(place)
  local run = { store = store, seed = seed, plant = arg[5], dir = place.dir }
  run.disk, run.journals = place.dir .. "/disk", place.dir .. "/journals"
  run.spool_dir, run.clock_file = run.disk .. "/spools", place.dir .. "/clock"
  run.hold_file = place.dir .. "/hold"
  run.url = store == "sqlite" and run.disk .. "/outbox.db" or place.url
  run.host_url = store == "sqlite" and not in_hosts_file and place.dir .. "/host.db" or run.url
  assert(
    uv.fs_mkdir(run.disk, tonumber("700", 8)) and uv.fs_mkdir(run.journals, tonumber("700", 8))
  )
  place.url, place.spool_dir = run.url, run.spool_dir
  return run
end

local function add_emitters(cast)
  local rate = math.max(events // math.max(kills, 1) * 1000 // ROUND_MS, 1000)
  cast:add("producer", rate // 2)
  cast:add("producer", rate // 2)
  -- Two on SQLite would fail each other's writes, whenever one is stalled.
  for _ = 1, store == "sqlite" and 1 or 2 do
    cast:add("host", math.min(rate // 10, 500))
  end
end

local interrupted
for _, name in ipairs({ "sigint", "sigterm" }) do
  uv.new_signal():start(name, function()
    interrupted = true
  end)
end

-- Waits until `left()` is at most 0. Returns false if it has not changed for a long time.
local function await(cast, left)
  local last, idle_ms = nil, 0
  while idle_ms < STUCK_MS do
    cast:tend()
    assert(not interrupted, "interrupted")
    local now_left, pause_ms = left()
    if now_left <= 0 then
      return true
    end
    uv.sleep(pause_ms or 10)
    last, idle_ms = now_left, now_left == last and idle_ms + (pause_ms or 10) or 0
  end
  return false
end

local function await_events(cast, total)
  local emitted = await(cast, function()
    return total - cast:events()
  end)
  assert(emitted, "nothing is emitted any more")
end

-- Of the healthy subscriptions.
local function backlog(box)
  local stats = box:stats()
  local left = stats and stats.buffered + stats.intake or math.maxinteger
  for _, subscription in ipairs(stats and stats.subscriptions or {}) do
    left = left + (plan.HEALTHY[subscription.name] and subscription.pending or 0)
  end
  return left
end

local halts = 0

local function await_backlog(cast, box, most)
  local shrank = await(cast, function()
    return backlog(box) - most, 100
  end)
  if not shrank then
    print("BROKEN: deliveries came to a halt")
    halts = halts + 1
  end
end

-- Or the workers would fall behind, and make most deliveries when the faults are over.
local function hold_emitters_if_behind(cast, box)
  local most = math.max(events // 10, SMALL_BACKLOG)
  if backlog(box) > most then
    support.write_file(cast.run.hold_file, "")
    await_backlog(cast, box, most // 2)
    os.remove(cast.run.hold_file)
  end
end

local function storm(cast, chaos, box)
  for kill = 1, kills do
    local round_ends_at = journal.now() + math.random(ROUND_MS) * 1000
    await_events(cast, events * kill // kills)
    await(cast, function()
      return round_ends_at - journal.now()
    end)
    cast:replace(cast.slots[math.random(#cast.slots)])
    if kill % 2 == 0 then
      chaos:strike()
    end
    if kill % 5 == 0 then
      hold_emitters_if_behind(cast, box)
    end
    if kill % 100 == 0 then
      print(("%d kills, %d events"):format(kill, cast:events()))
    end
  end
end

local function stop_emitters(cast, box)
  cast:dismiss("producer")
  cast:dismiss("host")
  await_backlog(cast, box, 0)
end

local function perform(place, run, note)
  local cast = Cast.new(run, note)
  local chaos = Chaos.new(run, place, cast)
  local receiver = cast:add("receiver").process
  receiver:await_output(".\n")
  run.port = receiver:output():match("port (%d+)")
  run.receiver = "http://127.0.0.1:" .. run.port
  database.create(run, place)
  local box = place:open({ allow_networks = "127.0.0.1" })
  assert(subscribe(box, run.receiver, error) and box:pause("paused"))

  for _ = 1, 3 do
    cast:add("worker")
  end
  add_emitters(cast)
  storm(cast, chaos, box)
  note("calm %d", journal.now())
  stop_emitters(cast, box)
  add_emitters(cast)
  await_events(cast, math.max(cast:events() + CALM_EVENTS, events))
  stop_emitters(cast, box)
  note("over %d", journal.now())
  cast:dismiss("worker")
  cast:dismiss("receiver")
  return chaos.counts
end

local function report(faults, evidence, violations)
  local counts = {}
  for name, number in pairs(faults) do
    counts[#counts + 1] = (", %s %d"):format(name, number)
  end
  table.sort(counts)
  print(("%s, seed %d: kill %d%s"):format(arg[1], seed, kills, table.concat(counts)))
  print(evidence)
  local failed = 0
  for number, promise in ipairs(violations) do
    print(("%s %d: %s"):format(promise.count == 0 and "kept" or "BROKEN", number, promise.title))
    for _, example in ipairs(promise.examples) do
      print("  " .. example)
    end
    failed = failed + math.min(promise.count, 1)
  end
  return #violations - failed, failed
end

local function main()
  if store ~= "sqlite" then
    start_server()
  end
  local place = support.place(store)
  math.randomseed(seed)
  local run = lay_out(place)
  local note = journal.open(run.journals, "driver", 0)
  local faults = perform(place, run, note)
  database.each_thing(run, place, function(stream, n)
    note("row %d %d", stream, n)
  end)
  local passed, failed = report(
    faults,
    check(run.journals, function(visit)
      database.each_event(run, place, visit)
    end)
  )
  failed = failed + halts
  if failed > 0 and not run.plant then
    local kept = place.dir .. "-journals"
    assert(os.rename(run.journals, kept))
    print("the journals are kept in " .. kept)
  end
  return passed, failed
end

io.stdout:setvbuf("line")
local finished, passed, failed = xpcall(main, debug.traceback)
if not finished then
  print(passed)
  passed, failed = 0, 1
end
support.clean_up()
print(("%d passed, %d failed"):format(passed, failed))
os.exit(failed == 0)
