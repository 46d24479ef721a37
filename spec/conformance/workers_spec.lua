local support = require("spec.support")

local function numbers(lines)
  local parsed = {}
  for index, line in ipairs(lines) do
    parsed[index] = math.tointeger(tonumber(line:match("%d+")))
  end
  return parsed
end

support.on_each_store("workers in processes of their own", function(new_place)
  it("share lanes, and deliver each event once and each aggregate in order", function()
    local place = new_place()
    local box = place:open()
    support.collect(box, "all", "*", { lanes = 4 })
    for _ = 1, 3 do
      place:start([[
        local box = open()
        assert(box:subscribe("all", "*", function(event)
          note("seen", event.payload.n, event.aggregate_id)
        end, { lanes = 4 }))
        assert(box:run())
      ]])
    end
    local producers = {}
    for index = 1, 2 do
      producers[index] = place:start([[
        local box <close> = open()
        for n = 0, 1999 do
          box:emit("t", "entry", uv.os_getpid() .. "-" .. n % 20, { n = n // 20 + 1 })
        end
      ]])
    end
    for _, producer in ipairs(producers) do
      producer:succeed()
    end
    support.await_drained(box)

    local by_aggregate, aggregates = {}, 0
    for _, line in ipairs(place:notes("seen")) do
      local aggregate = line:match(" (.*)")
      by_aggregate[aggregate] = by_aggregate[aggregate] or {}
      table.insert(by_aggregate[aggregate], line)
    end
    for _, lines in pairs(by_aggregate) do
      assert.same(support.range(1, 100), numbers(lines))
      aggregates = aggregates + 1
    end
    assert.equal(40, aggregates)
  end)

  it("keep a lease for as long as a handler is slow", function()
    local place = new_place()
    local box = place:open()
    for _ = 1, 2 do
      place
        :start([[
        local box = open({ lease_ms = 1000 })
        assert(box:subscribe("slow", "*", function()
          note("calls", 1)
          uv.sleep(3000)
        end))
        print("ready")
        assert(box:run())
      ]])
        :await_output("ready")
    end
    local id = box:emit("a", "b", 1, {})
    support.await_drained(box)
    assert.same({ 1, 0 }, { #place:notes("calls"), box:get(id).attempts })
  end)

  it("change nothing with a result that comes after their lease was taken", function()
    local place = new_place()
    local box = place:open()
    local ids = support.emit_many(box, 3)
    local stopped = place:start([[
      local box = open({ lease_ms = 1000 })
      assert(box:subscribe("s", "*", function(event)
        note("late", event.payload.n)
        uv.sleep(20)
        uv.kill(uv.os_getpid(), "sigstop")
        return nil, outbox.permanent("too late")
      end))
      assert(box:run({ idle_exit_ms = 100 }))
    ]])
    place:await_notes("late", 1)
    local events = support.collect(box, "s", "*")
    support.wait_for("the takeover", function()
      box:process_batch()
      return #events == 3
    end)
    stopped:signal("sigcont")
    assert.matches("the lease was lost", stopped:succeed())
    assert.same({ "1" }, place:notes("late"))
    for _, id in ipairs(ids) do
      assert.same({ "delivered", 0 }, { box:get(id).status, box:get(id).attempts })
    end
  end)

  it("make a dead letter of the event that kills them, and of no other", function()
    local place = new_place()
    local box = place:open()
    local ids = support.emit_many(box, 10, "same")
    assert(box:flush())
    local deaths = 0
    support.wait_for("the backlog to drain", function()
      local worker = place:start(
        [[
        local box = open({ retry = { attempts = 3, base_ms = 1 } })
        box._core:move_clock(os.getenv("MINUTES") * 60000) -- past the last one's lease
        assert(box:subscribe("bystander", "*", function() end))
        assert(box:subscribe("s", "*", function(event)
          if event.payload.n == 3 then die() end
          note("delivered", event.payload.n)
        end))
        assert(box:run({ idle_exit_ms = 500 }))
      ]],
        { MINUTES = tostring(deaths) }
      )
      deaths = deaths + (worker:wait() == -9 and 1 or 0)
      return box:pending_count() == 0
    end)

    assert.equal(4, deaths) -- the first is not counted, as it could have been any of the ten
    for n, id in ipairs(ids) do
      local event = box:get(id)
      assert.same(
        n == 3 and { "failed", 3 } or { "delivered", 0 },
        { event.status, event.attempts }
      )
    end
    assert.matches("the worker died", box:get(ids[3]).last_error)
    assert.same(
      { 4, 5, 6, 7, 8, 9, 10 },
      { table.unpack(numbers(place:notes("delivered")), #place:notes("delivered") - 6) }
    )
  end)

  it("give up a handler that passes timeout_ms, and other subscriptions long before", function()
    local place = new_place()
    local box = place:open()
    local hung = box:emit("hang", "b", 1, { n = 0 })
    support.emit_many(box, 500)
    assert(box:flush())
    local options = { timeout_ms = 1500, retry = { base_ms = 1 } }
    local quick, slow =
      support.collect(box, "quick", "entry:*"), support.collect(box, "slow", "hang", options)
    place:start([[
      local box = open({ lease_ms = 600000 })
      assert(box:subscribe("quick", "entry:*", function() uv.sleep(2) end))
      assert(box:subscribe("slow", "hang", function()
        note("hanging", 1)
        uv.sleep(600000)
      end, { timeout_ms = 1500, retry = { base_ms = 1 } }))
      assert(box:run())
    ]])
    place:await_notes("hanging", 1)
    support.wait_for("the other worker's work", function()
      box:process_batch(1000)
      return box:pending_count() == 0
    end)
    assert.is_true(#quick > 0)
    assert.equal(2, slow[1].attempt)
    assert.matches("timeout_ms", box:get(hung).last_error)
  end)

  it("lose nothing while four of them clean up under load", function()
    local place = new_place()
    local box = place:open()
    support.collect(box, "all", "*", { lanes = 4 })
    support.collect(box, "paused", "kept")
    assert(box:pause("paused"))
    local workers = {}
    for index = 1, 4 do
      workers[index] = place:start([[
        local box <close> = open({ log = function() end })
        assert(box:subscribe("all", "*", function(event)
          note("seen", event.payload.n)
          return event.type ~= "bad", outbox.permanent()
        end, { lanes = 4 }))
        repeat
          local stopping = uv.fs_stat(dir .. "/stop")
          local processed = assert(box:process_batch(200)).processed
          note("cleaned", assert(box:cleanup(math.maxinteger)))
          uv.sleep(5)
        until stopping and processed == 0
      ]])
    end
    for n = 1, 3000 do
      box:emit(n % 100 == 0 and "kept" or n % 100 == 1 and "bad" or "good", "entry", n, { n = n })
      assert(n % 50 > 0 or box:flush())
    end
    support.write_file(place.dir .. "/stop", "")
    for _, worker in ipairs(workers) do
      worker:succeed()
    end

    local seen, cleaned = numbers(place:notes("seen")), 0
    table.sort(seen)
    for _, count in ipairs(numbers(place:notes("cleaned"))) do
      cleaned = cleaned + count
    end
    local stats = box:stats()
    assert.same(support.range(1, 3000), seen)
    assert.same({ 2940, 60 }, { cleaned, #place:view() })
    assert.same({ 30, 0, 30 }, { stats.pending, stats.delivered, stats.failed })
    assert.equal(3001, box:get(box:emit("a", "b", 1, {})).position)
  end)

  it("go on when the clock steps back, with no wait made longer", function()
    local place = new_place()
    local box = place:open({ lease_ms = 600000 })
    local events = support.collect(box, "s", "retry", nil, function(event)
      return event.attempt > 1
    end)
    local held = support.collect(box, "held", "lease")
    assert(box:pause("held"))
    local ids = { box:emit("retry", "b", 1, {}), box:emit("lease", "b", 1, {}) }
    support.drain(box)
    assert(box:resume("held"))
    assert.equal(
      -9,
      place
        :start([[
      local box = open({ lease_ms = 60000 })
      assert(box:subscribe("held", "lease", die))
      box:process_batch()
    ]])
        :wait()
    )

    support.advance(box, -3600000)
    ids[3] = box:emit("other", "b", 1, {})
    support.drain(box)
    assert.equal(0, #held)
    support.advance(box, 60000)
    support.drain(box)
    assert.same({ 2, 1 }, { #events, #held })

    support.advance(box, 7200000)
    ids[4] = box:emit("retry", "b", 1, {})
    assert.equal(1, box:process_batch().failed)
    support.advance(box, 1000)
    assert.equal(1, box:process_batch().delivered)
    assert.is_true(ids[1] < ids[2] and ids[2] < ids[3] and ids[3] < ids[4])
  end)
end)
