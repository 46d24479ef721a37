-- blackout.lua DIR SYNC STRIDE clean|torn PAYLOAD_BYTES
--
-- Creates a store, emits, flushes and delivers, again and again, with the power cut at a later
-- write each time. What the disk then holds is opened elsewhere, without the spool's directory.
local rig = require("spec.faults.rig")

local outbox = require("outbox")

local dir, sync, stride, torn = arg[1], arg[2], tonumber(arg[3]), arg[4] == "torn"
local payload = ("x"):rep(tonumber(arg[5]))

local function open(place, delivered)
  local options = { sync = sync, spool_dir = dir .. place .. "-spools", flush_ms = 3600000 }
  local box = assert(outbox.open(dir .. place .. "/outbox.db", options))
  assert(box:subscribe("all", "*", function(event)
    delivered[event.id] = true
  end))
  return box
end

-- Returns the ids that were flushed while there was power, and those delivered by then.
local function work()
  local flushed, delivered, seen = {}, {}, {}
  for _ = 1, 2 do
    local box <close> = open("/before", seen)
    for round = 1, 4 do
      local ids = { box:emit("a", "b", 1, payload), box:emit("a", "b", 2, payload) }
      assert(box:flush())
      if rig.has_struck() then
        return flushed, delivered
      end
      table.move(ids, 1, #ids, #flushed + 1, flushed)
      assert(round % 2 == 1 or box:process_batch(3))
      for id in pairs(seen) do
        delivered[id] = true
      end
    end
  end
  return flushed, delivered
end

local function verify(flushed, delivered)
  local box <close> = open("/after", delivered)
  box._core:move_clock(60000) -- past any lease
  repeat
    local result = assert(box:process_batch())
  until result.processed == 0
  local url, copies = dir .. "/after/outbox.db", {}
  assert(rig.query(url, "PRAGMA integrity_check")[1] == "ok", "the file is damaged")
  for _, id in ipairs(rig.query(url, "SELECT _id FROM svelty_outbox")) do
    copies[id] = (copies[id] or 0) + 1
  end
  for _, id in ipairs(flushed) do
    assert(copies[id], "a flushed event is lost")
    assert(copies[id] == 1, "an event is stored twice")
    assert(delivered[id], "a flushed event is never delivered")
  end
end

rig.sweep(stride, function(n)
  rig.mirror(nil, dir .. "/before")
  rig.keep_disk_images(torn and n << 16 or 0)
  rig.arm("power", n, true)
  local flushed, delivered = work()
  local struck = rig.has_struck()
  rig.mirror(dir .. "/before", dir .. "/after", function(name)
    return name:match("^(.*)%.disk$")
  end)
  verify(flushed, delivered)
  return struck
end)
