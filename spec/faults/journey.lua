-- journey.lua DIR KIND STRIDE once|lasting
--
-- Takes events from a dead box's spool, the intake table and `emit` to their handler, again and
-- again, with a later operation failing each time. A step that fails must say why, and must work
-- once the fault is gone. In the end, all must be as if nothing had happened.
local rig = require("spec.faults.rig")

local outbox = require("outbox")
local uv = require("luv")

local dir, kind, stride, lasting = arg[1], arg[2], tonumber(arg[3]), arg[4] == "lasting"
local url, spool_dir = dir .. "/store/outbox.db", dir .. "/spools"

local CAUSES = {
  ["allocation"] = { "out of memory" },
  ["system call"] = { "cannot .+: %u%l+" },
  ["SQLite allocation"] = { "out of memory", "outbox.db: disk I/O error" },
  ["SQLite write"] = { "disk is full", "outbox.db: disk I/O error", "unable to open database" },
  ["SQLite read"] = { "outbox.db: disk I/O error", "malformed" },
}

-- By aggregate, the calls that the handler must get.
local EXPECTED = {
  orphan = "1 2",
  intake = "1",
  plain = "1 2 3",
  flaky = "1 1 2",
  doomed = "1 2",
  keyed = "1",
}
local STATUSES = "delivered 10, failed 2"

local garbled -- a line of the log
local stood_back -- a worker without the memory for an event leaves it to others for a while

local function open()
  stood_back = false
  return outbox.open(url, {
    spool_dir = spool_dir,
    flush_ms = 3600000,
    retry = { base_ms = 0, attempts = 2 },
    log = function(_, message)
      garbled = garbled or type(message) ~= "string"
      stood_back = stood_back or message:find("this worker is out of memory")
    end,
  })
end

local function prepare()
  outbox.decode("[]") -- it keeps some memory for its next call, which is no leak
  rig.mirror(nil, dir .. "/store")
  assert(assert(open()):close())
  local insert = "INSERT INTO svelty_outbox_intake (eventType, aggregateType, aggregateId, payload)"
  rig.query(url, insert .. " VALUES ('1', 'a', 'intake', '[0.5]'), ('1', 'a', 'broken', '{')")
  rig.mirror(dir .. "/store", dir .. "/first-store")
  local box <close> = assert(open())
  box:emit("1", "a", "orphan", {})
  box:emit("2", "a", "orphan", {})
  rig.mirror(spool_dir, dir .. "/first-spools")
end

local function names_cause(message)
  for _, cause in ipairs(CAUSES[kind]) do
    if tostring(message):find(cause) then
      return true
    end
  end
end

local function step(call, ...)
  local returned, result, message = pcall(call, ...)
  if rig.has_struck() then
    rig.disarm()
  end
  if returned and result then
    return result
  end
  message = returned and message or result
  assert(rig.has_struck() and names_cause(message), message)
  return assert(call(...))
end

local function emit_all(box)
  local function emit(n, aggregate, payload, options)
    step(function()
      return box:emit(tostring(n), "a", aggregate, payload or {}, nil, options)
    end)
  end
  emit(1, "plain", { title = 'a "quoted" title', price = 1 / 3 })
  emit(1, "flaky")
  emit(1, "doomed")
  emit(1, "keyed", {}, { dedupe_key = "key" })
  step(box.flush, box)
  emit(2, "plain", ("x"):rep(40000))
  emit(2, "flaky")
  emit(2, "doomed")
  emit(1, "keyed", {}, { dedupe_key = "key" })
  emit(3, "plain", step(outbox.json, '["\\n", 1e3]'))
end

local function open_worker(calls)
  local box = step(open)
  step(box.subscribe, box, "all", "*", function(event)
    local before = calls[event.aggregate_id]
    calls[event.aggregate_id] = (before and before .. " " or "") .. event.type
    if not before and event.aggregate_id == "doomed" then
      return nil, outbox.permanent("no")
    end
    return before or event.aggregate_id ~= "flaky"
  end)
  return box
end

local function travel()
  local calls = {}
  local box = open_worker(calls)
  emit_all(box)
  repeat
    step(box.process_batch, box, 8)
    if stood_back then
      assert(box:close())
      box = open_worker(calls)
    end
  until step(box.pending_count, box) == 0
  assert(box:close())
  return calls
end

local function verify(calls)
  assert(not garbled, "the logger got no message")
  for aggregate, expected in pairs(EXPECTED) do
    assert(calls[aggregate] == expected, ("%s got %s"):format(aggregate, calls[aggregate]))
  end
  local totals = "SELECT status || ' ' || count(*) FROM svelty_outbox GROUP BY status"
  local statuses = table.concat(rig.query(url, totals), ", ")
  assert(statuses == STATUSES, statuses)
  assert(rig.query(url, "PRAGMA integrity_check")[1] == "ok")
end

local function resources()
  collectgarbage()
  collectgarbage()
  local blocks, sqlite_bytes = rig.memory_in_use()
  return { blocks = blocks, sqlite = sqlite_bytes, files = #rig.files_in("/proc/self/fd") }
end

local function try(n)
  rig.mirror(dir .. "/first-store", dir .. "/store")
  rig.mirror(dir .. "/first-spools", spool_dir)
  rig.arm(kind, n, lasting)
  local calls = travel()
  rig.disarm()
  verify(calls)
  return rig.has_struck()
end

-- A journey takes milliseconds, so one that hangs is ended, and shows where.
local started_at = uv.hrtime()
debug.sethook(function()
  assert(uv.hrtime() - started_at < 120e9, "it hangs")
end, "", 10000)

prepare()
try(math.maxinteger)
local usual = resources()
rig.sweep(stride, function(n)
  started_at = uv.hrtime()
  local struck = try(n)
  for name, amount in pairs(resources()) do
    assert(amount <= usual[name], ("a leak of %d (%s)"):format(amount - usual[name], name))
  end
  return struck
end)
