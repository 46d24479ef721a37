local support = require("spec.support")

local ENDINGS = {
  ["os.exit"] = "os.exit(0)",
  ["os.exit, closing the state"] = "os.exit(0, true)",
  SIGTERM = 'uv.kill(uv.os_getpid(), "sigterm")',
  SIGKILL = "die()",
}

support.on_each_store("the death of a producer", function(new_place)
  for name, ending in pairs(ENDINGS) do
    it("loses no event, by " .. name, function()
      local place = new_place()
      place
        :start([[
          local box = open({ flush_ms = 3600000, lease_ms = 100 })
          assert(box:subscribe("first", "first", function()
            box:emit("entry:create", "entry", 1, { n = 2 })
            box:emit("entry:create", "entry", 1, { n = 3 })
            ]] .. ending .. [[
          end))
          assert(box:subscribe("all", "*", function() end))
          assert(box:pause("all"))
          box:emit("first", "entry", 1, { n = 1 })
          box:process_batch()
        ]])
        :wait()
      local box = place:open()
      local events = support.collect(box, "all", "*")
      assert(box:resume("all"))
      support.drain(box)
      assert.same({ 1, 2, 3 }, support.pluck(events))
      assert.same({}, box:spools())
    end)
  end

  it("is noticed by a running worker, wherever the spool lies", function()
    local place = new_place()
    place
      :start([[
      local box = open()
      assert(box:subscribe("all", "*", function(event) note("seen", event.payload.n) end))
      print("ready")
      assert(box:run())
    ]])
      :await_output("ready")
    place
      :start([[
      open({ flush_ms = 3600000, spool_dir = dir .. "/else/where" }):emit("a", "b", 1, { n = 7 })
      die()
    ]])
      :wait()
    support.wait_for("the delivery", function()
      return place:notes("seen")[1] == "7"
    end)
  end)

  it("stores each event once, wherever in a flush it is killed", function()
    local place = new_place()
    for round = 1, 6 do
      local producer = place:start(([[
        local box, progress = open(), assert(io.open(dir .. "/progress%d", "w"))
        progress:setvbuf("no")
        for n = 1, 8000 do
          box:emit("t", "round", %d, { n = n })
          progress:write("\n")
          if n == 100 then print("going") end
        end
        die()
      ]]):format(round, round))
      producer:await_output("going")
      support.sleep(round * 3)
      producer:signal("sigkill")
      producer:wait()
    end
    local box, last = place:open(), {}
    support.collect(box, "all", "*", nil, function(event)
      local round = tonumber(event.aggregate_id)
      last[round] = (last[round] or 0) + 1 == event.payload.n and event.payload.n or -1
    end)
    support.drain(box)
    for round = 1, 6 do
      local returned = #support.read_file(place.dir .. "/progress" .. round)
      assert.is_true(last[round] == returned or last[round] == returned + 1)
    end
  end)
end)

support.on_each_store("a fork", function(new_place)
  it("leaves buffered events to the parent, and gives the child a box of its own", function()
    local place = new_place()
    place
      :start([[
      local box = open({ flush_ms = 3600000 })
      for n = 1, 3 do box:emit("t", "entry", 1, { n = n }) end
      local child = system.fork()
      if child == 0 then
        for n = 4, 103 do
          box:emit("t", "entry", 1, { n = n })
          assert(box:flush())
        end
        box:emit("t", "entry", 1, { n = 104 })
        box = nil
        collectgarbage()
        os.exit(0)
      end
      for n = 105, 204 do
        box:emit("t", "entry", 1, { n = n })
        assert(box:flush())
      end
      assert(system.wait(child) == 0)
      assert(box:close())
    ]])
      :succeed()

    local stored, ids = {}, {}
    for index, row in ipairs(place:view()) do
      stored[index] = math.tointeger(tonumber(row.payload:match("%d+")))
      assert.is_nil(ids[row._id])
      ids[row._id] = true
    end
    table.sort(stored)
    assert.same(support.range(1, 204), stored)
  end)

  it("lets the child go on delivering when its parent has left", function()
    local place = new_place()
    place
      :start([[
      local box = open()
      assert(box:subscribe("all", "*", function(event) note("seen", event.payload.n) end))
      box:emit("t", "entry", 1, { n = 1 })
      assert(box:run({ idle_exit_ms = 0 }))
      if system.fork() > 0 then os.exit(0, true) end
      box:emit("t", "entry", 1, { n = 2 })
      assert(box:run({ idle_exit_ms = 0 }))
      assert(box:close())
      note("seen", "done")
      os.exit(0)
    ]])
      :succeed()
    support.wait_for("the child", function()
      return #place:notes("seen") == 3
    end)
    assert.same({ "1", "2", "done" }, place:notes("seen"))
  end)

  it("in a handler leaves the parent's work undisturbed", function()
    local place = new_place()
    place
      :start([[
      local box <close> = open()
      assert(box:subscribe("all", "*", function(event)
        local child = system.fork()
        if child == 0 then
          box:close()
          os.exit(0)
        end
        note("seen", event.payload.n)
        return system.wait(child) == 0
      end))
      for n = 1, 5 do box:emit("t", "entry", 1, { n = n }) end
      assert(box:run({ idle_exit_ms = 0 }))
      assert(box:stats().delivered == 5)
    ]])
      :succeed()
    assert.same({ "1", "2", "3", "4", "5" }, place:notes("seen"))
  end)
end)
