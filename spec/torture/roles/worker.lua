-- Delivers in spells. A spell that ends well holds no lease, so all its outcomes are settled.
local journal = require("spec.torture.journal")
local outbox = require("outbox")
local plan = require("spec.torture.plan")
local role = require("spec.torture.roles.common")
local subscribe = require("spec.torture.subscribe")
local system = require("spec.system")
local uv = require("luv")

local note = journal.open(role.journals, "worker", role.number)
local spell_ends_at

local box = role.open(function(_, message, fields)
  if message:find("the lease was lost", 1, true) then
    note("lost %s", fields.subscription)
  elseif message:find("hook: will retry", 1, true) == 1 then
    note("resent %s", fields.id)
  elseif not fields.id then
    io.stderr:write(message, "\n")
  end
end)

local function fork()
  local child = system.fork()
  if child == 0 then
    box:close()
    os.exit(0)
  end
  note("child %d", system.wait(child))
end

local function handle(name, event)
  local stream, n = event.payload[1], event.payload[2]
  local now, fails = journal.now(), plan.is_flaky(n) and event.attempt < 3
  note("%s %s %d %d %d", fails and "tried" or "finished", name, stream, n, now)
  if now > spell_ends_at then
    box:stop()
  elseif n % 5003 == 100 then
    fork()
  end
  if fails then
    error("flaky")
  end
  return not plan.is_doomed(n) or outbox.permanent("doomed")
end

local function spell()
  spell_ends_at = journal.now() + math.random(400000)
  if math.random(4) == 1 then
    return box:process_batch(math.random(5000))
  end
  return box:run({ idle_exit_ms = math.random(0, 50) })
end

-- It makes the other workers load their work again, and ends the pause of one that was killed.
local function pause_briefly()
  for name in pairs(plan.HEALTHY) do
    box:pause(name)
    role.insist(box.resume, box, name)
  end
end

role.insist(subscribe, box, role.receiver, handle)
for round = 0, math.maxinteger do
  if round % 20 == 0 then
    pause_briefly()
  end
  note("spell %d", journal.now())
  role.insist(spell)
  note("settled")
  uv.sleep(math.random(5))
end
