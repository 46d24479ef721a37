local support = require("spec.support")

support.on_each_store("a process that exits", function(new_place)
  it("while its thread connects does not crash in a library that is shutting down", function()
    local place = new_place()
    local output = place
      :start(
        [[
      local box <close> = open({ flush_ms = 0 })
      for n = 1, 40 do
        local child = system.fork()
        if child == 0 then
          box:emit("a", "b", n, {})
          uv.sleep(n // 2)
          os.exit(0)
        end
        io.write(system.wait(child))
        io.flush()
      end
    ]],
        { ASAN_OPTIONS = "detect_leaks=0" }
      ) -- a child has the memory of threads that it lacks
      :succeed()
    assert.equal(("0"):rep(40), output)
    place:open():close()
    assert.equal(40, #place:view())
  end)
end)
