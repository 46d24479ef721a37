-- The faults that come between kills.
local Cast = require("spec.torture.cast")
local journal = require("spec.torture.journal")
local support = require("spec.support")
local uv = require("luv")

local Chaos = {}
Chaos.__index = Chaos

local ROOMY = "size=90%"

local function succeed(command)
  support.run(command)
end

-- `run.disk` holds the spools, and an SQLite store.
function Chaos.new(run, place, cast)
  local self = setmetatable({ run = run, place = place, cast = cast, counts = {} }, Chaos)
  support.write_file(run.clock_file, string.pack("=i8", 0))
  self.menu = { "stall", "step_clock", "stall" }
  if os.getenv("OUTBOX_MAY_MOUNT") then
    succeed(("mount -t tmpfs -o %s torture %s"):format(ROOMY, support.quote(run.disk)))
    support.defer(function()
      succeed("umount --lazy " .. support.quote(run.disk))
    end)
    table.insert(self.menu, "fill_disk")
  else
    print("skipped: full disks, since only root can mount one")
  end
  table.insert(self.menu, place.store.restart and "restart_server" or "stall")
  return self
end

-- Often for longer than a lease.
function Chaos:stall()
  Cast.stall(self.cast.slots[math.random(#self.cast.slots)], math.random(1200))
end

-- To a time within two hours of the true one.
function Chaos:step_clock()
  local file <close> = assert(io.open(self.run.clock_file, "r+b"))
  file:write(string.pack("=i8", math.random(-7200, 7200)))
end

function Chaos:remount(size)
  local command = "mount -o remount,%s %s"
  return select(2, support.shell(command:format(size, support.quote(self.run.disk)))) == 0
end

-- The disk shrinks to what is in use, which fails whenever that has just grown.
function Chaos:fill_disk()
  local since, spare = journal.now(), 0
  repeat
    local disk = assert(uv.fs_statfs(self.run.disk))
    local size = (disk.blocks - disk.bfree + spare + 1) * disk.bsize
    spare = spare * 2 + 16
  until self:remount(("size=%d"):format(size))
  uv.sleep(math.random(100, 700))
  assert(self:remount(ROOMY))
  if self.run.store == "sqlite" and self.run.host_url == self.run.url then
    self.cast.note("outage %d %d", since, journal.now())
  end
end

function Chaos:restart_server()
  local since = journal.now()
  self.place.store.restart(self.place)
  self.cast.note("outage %d %d", since, journal.now())
end

-- The kinds take turns, so that a short run has them all.
function Chaos:strike()
  self.turn = (self.turn or 0) % #self.menu + 1
  local name = self.menu[self.turn]
  self.counts[name] = (self.counts[name] or 0) + 1
  self[name](self)
end

return Chaos
