-- The processes of a run. Each slot always holds one, which is replaced when it ends.
local journal = require("spec.torture.journal")
local outbox = require("outbox")
local plan = require("spec.torture.plan")
local support = require("spec.support")
local uv = require("luv")

local Cast = {}
Cast.__index = Cast

local BEHAVIOUR = 'return require("spec.torture.roles.receiver")(request, %q, %d)'

function Cast.new(run, note)
  local self = { run = run, note = note, slots = {}, started = 0, retired_events = 0 }
  return setmetatable(self, Cast)
end

function Cast:command_for(slot)
  local run = self.run
  if slot.role == "receiver" then
    local behaviour = BEHAVIOUR:format(run.journals, slot.number)
    return { support.lua, "spec/webhooks/server.lua", run.dir, behaviour, run.port }
  end
  run.number, run.rate = slot.number, slot.rate
  return { support.lua, ("spec/torture/roles/%s.lua"):format(slot.role), outbox.encode(run) }
end

function Cast:fill(slot)
  self.started = self.started + 1
  slot.number, slot.wakes_at = self.started, nil
  slot.process = support.spawn(self:command_for(slot), {
    LD_PRELOAD = package.searchpath("spec.torture.shim", package.cpath),
    OUTBOX_CLOCK_FILE = self.run.clock_file,
  })
end

-- `rate` is in events a second, for a role that emits.
function Cast:add(role, rate)
  local slot = { role = role, rate = rate }
  table.insert(self.slots, slot)
  self:fill(slot)
  return slot
end

-- To its forked children too, once it leads a group.
function Cast.signal(slot, name)
  if not slot.process:has_ended() and not uv.kill(-slot.process.pid, name) then
    slot.process:signal(name)
  end
end

-- As far as the end of its journal tells.
function Cast:events_of(slot)
  local path = ("%s/%s-%d"):format(
    self.run.journals,
    slot.role,
    slot.number * plan.STREAMS_A_PROCESS
  )
  local file <close> = slot.rate and io.open(path)
  if not file then
    return 0
  end
  file:seek("set", math.max(file:seek("end") - 1000, 0))
  return tonumber(file:read("a"):match(".*\nemitted (%d+) ")) or 0
end

function Cast:events()
  local count = self.retired_events
  for _, slot in ipairs(self.slots) do
    count = count + self:events_of(slot)
  end
  return count
end

function Cast:retire(slot)
  Cast.signal(slot, "sigkill")
  local status = slot.process:wait()
  self.note("killed %d %d", slot.number, journal.now())
  if status ~= -9 then
    local last_words = journal.one_line(slot.process:output():sub(-300))
    self.note(
      "harmed %s %d ended by itself, with %d: %s",
      slot.role,
      slot.number,
      status,
      last_words
    )
  end
  uv.fs_copyfile(slot.process.output_path, ("%s/output-%d"):format(self.run.journals, slot.number))
  self.retired_events = self.retired_events + self:events_of(slot)
end

function Cast:replace(slot)
  self:retire(slot)
  self:fill(slot)
end

function Cast:dismiss(role)
  for index = #self.slots, 1, -1 do
    if self.slots[index].role == role then
      self:retire(table.remove(self.slots, index))
    end
  end
end

function Cast.stall(slot, ms)
  Cast.signal(slot, "sigstop")
  slot.wakes_at = journal.now() + ms * 1000
end

-- Wakes those whose stall is over, and replaces those that have ended.
function Cast:tend()
  for _, slot in ipairs(self.slots) do
    if slot.process:has_ended() then
      self:replace(slot)
    elseif slot.wakes_at and journal.now() >= slot.wakes_at then
      slot.wakes_at = nil
      Cast.signal(slot, "sigcont")
    end
  end
end

return Cast
