local support = require("spec.support")
local uv = require("luv")

-- Leaves a spool with the events 1 to 10, and returns its path.
local function orphan(place)
  local producer = place:start([[
    local box = open({ flush_ms = 3600000 })
    for n = 1, 10 do box:emit("a", "b", 1, { n = n }) end
    print(box:spools()[1].path)
    die()
  ]])
  producer:wait()
  return producer:output():match("[^\n]*")
end

local function delivered(place)
  local box = place:open()
  local events = support.collect(box, "all", "*")
  support.drain(box)
  return support.pluck(events), box
end

describe("a spool", function()
  it("that is damaged in the middle gives up its other events, and is kept", function()
    local place = support.place()
    local path = orphan(place)
    support.write_file(path, (support.read_file(path):gsub('"n":4', '"n":0')))
    assert.same({ 1, 2, 3, 5, 6, 7, 8, 9, 10 }, (delivered(place)))
    assert.equal(1, #place:logged("are damaged"))
    assert.truthy(uv.fs_stat(path .. ".damaged"))
  end)

  it("that was cut short gives up what is left", function()
    local place = support.place()
    local path = orphan(place)
    support.write_file(path, support.read_file(path):match('^.*"n":6'))
    assert.same({ 1, 2, 3, 4, 5 }, (delivered(place)))
    assert.equal(1, #place:logged("are damaged"))
  end)

  it("that cannot be read is reported, and left alone", function()
    local place = support.place()
    local path = orphan(place)
    local text = support.read_file(path):gsub("^OBSPOOL1", "OBSPOOL9")
    support.write_file(path, text)
    local events, box = delivered(place)
    assert.same({}, events)
    assert.matches(path, place:logged("stranded")[1].message, nil, true)
    assert.matches("newer release", box:spools()[1].problem)
    assert.is_true(text == support.read_file(path))
  end)

  it("that comes back after it was stored adds nothing", function()
    local place = support.place()
    local path = orphan(place)
    local copy = support.read_file(path)
    place:open():close()
    support.write_file(path, copy)
    assert.same(support.range(1, 10), (delivered(place)))
  end)

  it("goes only to the store that it names", function()
    local place, other = support.place(), support.place()
    place.spool_dir = support.scratch_dir()
    other.spool_dir = place.spool_dir
    orphan(place)
    local events, box = delivered(other)
    assert.same({ {}, true }, { events, box:spools()[1].foreign })
    assert.same(support.range(1, 10), (delivered(place)))
  end)

  it("is made again when its directory is deleted, with nothing lost", function()
    local place = support.place()
    local box = place:open()
    box:emit("a", "b", 1, {})
    support.shell("rm -r " .. place.url .. "-spool")
    local emitted = 1
    support.wait_for("a new spool", function()
      box:emit("a", "b", 1, {})
      emitted = emitted + 1
      return box:spools()[1]
    end)
    assert(box:close())
    assert.equal(emitted, #place:view())
  end)
end)

describe("a full disk", function()
  it("under the spool makes emit raise, and loses nothing", function()
    local place = support.place()
    local output = place
      :start([[
      local box <close> = open({ flush_ms = 3600000, flush_events = 1000000 })
      local accepted = 0
      system.limit_file_size(1000000)
      print(pcall(function()
        for _ = 1, 2000 do
          box:emit("a", "b", 1, ("x"):rep(1000))
          accepted = accepted + 1
        end
      end))
      system.limit_file_size()
      box:emit("a", "b", 1, {})
      print(accepted + 1)
    ]])
      :succeed()
    assert.matches("^false\t.*cannot grow the spool", output)
    assert.equal(tonumber(output:match("(%d+)\n$")), #place:view())
  end)

  it("under the store keeps events in the spool, until there is room again", function()
    local place = support.place()
    local output = place
      :start([[
      local box <close> = open({ log = function() end })
      for _ = 1, 2000 do box:emit("a", "b", 1, ("x"):rep(10000)) end
      assert(box:flush())
      system.limit_file_size(17000000)
      local accepted, flushed, message, code = 2000, true, nil, nil
      while flushed and accepted < 20000 do
        box:emit("a", "b", 1, ("x"):rep(10000))
        accepted = accepted + 1
        if accepted % 100 == 0 then flushed, message, code = box:flush() end
      end
      assert(box:pending_count() == accepted)
      system.limit_file_size()
      while box:stats().emitted < accepted do uv.sleep(10) end
      print(code, accepted, message)
    ]])
      :succeed()
    assert.matches("^full\t", output)
    assert.equal(tonumber(output:match("%d+")), #place:view())
  end)
end)
