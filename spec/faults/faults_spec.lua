local support = require("spec.support")

local TRIES_ALL = os.getenv("OUTBOX_EVERY_FAULT")
local LIMIT_MS = TRIES_ALL and 1800000 or 120000

local function every(stride)
  return TRIES_ALL and "1" or tostring(stride)
end

local function start(script, ...)
  return support.spawn({ support.lua, "spec/faults/" .. script, support.scratch_dir(), ... })
end

-- A sweep that tried next to nothing has lost its hold on the module.
local function survives(fewest, script, ...)
  local output = start(script, ...):succeed(LIMIT_MS)
  assert.is_true(tonumber(output:match("(%d+) faults\n$")) >= fewest, output)
  if TRIES_ALL then
    io.write(" ", script, " ", table.concat({ ... }, " "), ": ", output:match("%d+ faults\n$"))
  end
end

describe("events are stored and delivered once, with no leak,", function()
  for _, case in ipairs({
    { kind = "allocation", stride = 10 },
    { kind = "system call", stride = 1 },
    { kind = "SQLite allocation", stride = 200 },
    { kind = "SQLite write", stride = 5 },
    { kind = "SQLite read", stride = 3 },
  }) do
    it(("whichever %s fails"):format(case.kind), function()
      survives(10, "journey.lua", case.kind, every(case.stride), "once")
    end)

    it(("when each %s fails for a while"):format(case.kind), function()
      survives(10, "journey.lua", case.kind, every(case.stride), "lasting")
    end)
  end
end)

describe("a power cut that takes the spools too", function()
  it("loses no flushed event, if all that was not synced is lost", function()
    survives(10, "blackout.lua", "full", every(15), "clean", "100")
  end)

  it("loses no flushed event, if some sectors reached the disk and others did not", function()
    survives(10, "blackout.lua", "full", every(15), "torn", "100")
  end)

  it("loses no flushed event around a checkpoint #uninstrumented", function()
    survives(4, "blackout.lua", "full", "1000", "clean", "1500000")
  end)

  it('does lose some with sync = "normal"', function()
    local process = start("blackout.lua", "normal", "15", "clean", "100")
    assert.equal(1, process:wait(LIMIT_MS))
    assert.matches("a flushed event is lost", process:output())
  end)
end)
