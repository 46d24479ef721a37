-- What goes wrong only with a server: it restarts, its replies get lost, its clock is another.
local new_proxy = require("spec.support.proxy")
local outbox = require("outbox")
local support = require("spec.support")

local function on_each_server(title, define)
  support.on_each_store(title, function(new_place, store_name)
    if store_name ~= "sqlite" then
      define(new_place)
    end
  end)
end

-- The server runs again after the spec, whatever comes of it.
local function stop_server(place)
  support.defer(function()
    place.store.start(place)
  end)
  place.store.stop(place)
end

local function await_flush(box)
  support.wait_for("a flush", function()
    return box:flush()
  end)
end

-- The `n` of each stored event, in ascending order.
local function stored_numbers(place)
  local numbers = {}
  for index, row in ipairs(place:view()) do
    numbers[index] = outbox.decode(row.payload).n
  end
  table.sort(numbers)
  return numbers
end

local WORKER = [[
  local box = open({ lease_ms = 1000, retry = { attempts = 100, base_ms = 1, cap_ms = 10 } })
  assert(box:subscribe("all", "*", function(event)
    note("seen", event.aggregate_id, event.payload.n)
    if event.payload.n % 10 == 0 then uv.sleep(1) end
  end, { lanes = 4 }))
  print("ready")
  assert(box:run())
]]

local function start_worker(place)
  local worker = place:start(WORKER)
  worker:await_output("ready")
  return worker
end

-- It emits 1, 2, 3... on each of its aggregates until it is told to stop, and notes how far it got.
-- It stays at most `lead` events ahead of half the deliveries: after workers have died, a backlog
-- may go one event at a time, and a long one would take a slow machine minutes.
local function start_producer(place, lead)
  local producer = place:start(("local lead = %d "):format(lead or math.maxinteger // 2) .. [[
    local box, n = open(), 0
    local function deliveries()
      local seen <close> = assert(io.open(dir .. "/seen", "a+"))
      return select(2, seen:read("a"):gsub("\n", ""))
    end
    print("ready")
    repeat
      if n * 8 < deliveries() // 2 + lead then
        n = n + 1
        for aggregate = 1, 8 do
          box:emit("t", "entry", uv.os_getpid() .. "-" .. aggregate, { n = n })
        end
      end
      uv.sleep(n < 500 and 10 or 100)
    until uv.fs_stat(dir .. "/stop")
    while not box:flush() do uv.sleep(10) end
    for aggregate = 1, 8 do note("emitted", uv.os_getpid() .. "-" .. aggregate, n) end
    assert(box:close())
  ]])
  producer:await_output("ready")
  return producer
end

local function stop_producers(place, producers)
  support.write_file(place.dir .. "/stop", "")
  for _, producer in ipairs(producers) do
    producer:succeed()
  end
end

-- Each event is stored once and was delivered. One may come again, but never ahead of its turn.
local function assert_all_seen_in_order(place)
  local emitted, reached, total = {}, {}, 0
  for _, line in ipairs(place:notes("emitted")) do
    local aggregate, n = line:match("(%S+) (%d+)")
    emitted[aggregate], total = tonumber(n), total + tonumber(n)
  end
  for _, line in ipairs(place:notes("seen")) do
    local aggregate, n = line:match("(%S+) (%d+)")
    local before = reached[aggregate] or 0
    assert(tonumber(n) <= before + 1, ("%s came after %d"):format(line, before))
    reached[aggregate] = math.max(before, tonumber(n))
  end
  assert.same(emitted, reached)
  local stats = place:open():stats()
  assert.same({ 0, total, 0 }, { stats.pending, stats.delivered, stats.failed })
end

on_each_server("a server that is down", function(new_place)
  it("leaves emit going on into the spool, and gets it all when it is back", function()
    local place = new_place()
    local box = place:open()
    box:emit("t", "entry", 1, { n = 1 })
    assert(box:flush())
    stop_server(place)
    for n = 2, 1000 do
      box:emit("t", "entry", 1, { n = n })
    end
    local flushed, _, code = box:flush()
    assert.same({ nil, "unavailable" }, { flushed, code })
    assert.equal("unavailable", select(3, box:pending_count()))
    assert.equal("unavailable", select(3, outbox.open(place.url, { spool_dir = place.spool_dir })))

    place.store.start(place)
    support.wait_for("the flusher to connect by itself", function()
      return #place:view() == 1000
    end)
    local events = support.collect(box, "all", "*")
    support.drain(box)
    assert.same(support.range(1, 1000), support.pluck(events))
  end)

  it("leaves the events of a box that closes meanwhile to the next one", function()
    local place = new_place()
    local box = place:open()
    stop_server(place)
    support.emit_many(box, 3)
    local closed, message = box:close()
    assert.is_nil(closed)
    assert.matches("3 events stay in", message)
    place.store.start(place)
    place:open()
    assert.same({ 1, 2, 3 }, stored_numbers(place))
  end)
end)

on_each_server("a restart of the server", function(new_place)
  it("is outlasted by an idle worker and a busy producer", function()
    local place = new_place()
    local box = place:open()
    local idle = place:start([[
      local box = open()
      assert(box:subscribe("rare", "rare", function(event) note("rare", event.payload.n) end))
      print("ready")
      assert(box:run())
    ]])
    idle:await_output("ready")
    local producer = start_producer(place)
    support.collect(box, "all", "t", { lanes = 4 }, function(event)
      local file <close> = assert(io.open(place.dir .. "/seen", "a"))
      file:write(event.aggregate_id, " ", event.payload.n, "\n")
    end)
    stop_server(place)
    idle:await_output("the worker waits for the store")
    place.store.start(place)
    stop_producers(place, { producer })
    support.drain(box)
    assert_all_seen_in_order(place)

    for n = 1, 3 do
      box:emit("rare", "entry", 1, { n = n })
      place:await_notes("rare", n)
    end
    assert.same({ "1", "2", "3" }, place:notes("rare"))
  end)

  it("loses nothing and keeps order, with two producers and four workers being killed", function()
    local place = new_place()
    local box, workers = place:open(), {}
    for index = 1, 4 do
      workers[index] = start_worker(place)
    end
    local producers = { start_producer(place, 200), start_producer(place, 200) }
    local function await_progress()
      place:await_notes("seen", #place:notes("seen") + 100)
    end
    for round = 1, 8 do
      await_progress()
      local index = round % 4 + 1
      workers[index]:signal("sigkill")
      assert.equal(-9, workers[index]:wait())
      if round == 4 then
        place.store.restart(place)
      end
      workers[index] = start_worker(place)
    end
    await_progress()
    stop_producers(place, producers)
    support.await_drained(box)
    assert_all_seen_in_order(place)
    for _, worker in ipairs(workers) do
      assert(not worker:has_ended(), worker:output())
    end
  end)
end)

-- Each of these loses the first reply, then the second, and so on: one of them answers the commit.
on_each_server("a lost reply", function(new_place)
  for _, size in ipairs({ 3, 300 }) do
    it(("to a flush of %d events stores them once"):format(size), function()
      local place = new_place()
      local proxy = new_proxy(place)
      local box = proxy.place:open({ flush_ms = 3600000, flush_events = 1 << 30 })
      local emitted, unanswered_commits = 0, 0
      for reply = 1, math.maxinteger do
        for n = emitted + 1, emitted + size do
          box:emit("t", "entry", n, { n = n })
        end
        emitted = emitted + size
        proxy:drop_reply(reply)
        local flushed = box:flush()
        if not proxy:has_dropped() then
          break
        elseif not flushed and #place:view() == emitted then
          unanswered_commits = unanswered_commits + 1
        end
        proxy:mend()
        await_flush(box)
      end
      assert.is_true(unanswered_commits > 0)
      assert.same(support.range(1, emitted), stored_numbers(place))
    end)
  end

  it("to a settle counts each delivery and each failure once", function()
    local place = new_place()
    local proxy, observer = new_proxy(place), place:open()
    local box = proxy.place:open({ lease_ms = 600000, retry = { base_ms = 3600000 } })
    local rounds, unanswered_commits, armed = 0, 0, 0
    local events = support.collect(box, "all", "*", nil, function(event)
      if armed < rounds then
        armed = rounds
        proxy:drop_reply(rounds)
      end
      return event.type == "good", "refused"
    end)
    while true do
      rounds = rounds + 1
      box:emit("good", "entry", 2 * rounds - 1, { n = 2 * rounds - 1 })
      local bad = box:emit("bad", "entry", 2 * rounds, { n = 2 * rounds })
      local result = box:process_batch()
      if not proxy:has_dropped() then
        break
      elseif not result and observer:get(bad).attempts == 1 then
        unanswered_commits = unanswered_commits + 1
      end
      proxy:mend()
      support.wait_for("the settle", function()
        return box:process_batch() and observer:get(bad).attempts > 0
      end)
    end

    assert.is_true(unanswered_commits > 0)
    assert.same(support.range(1, 2 * rounds), support.pluck(events))
    for _, row in ipairs(place:view()) do
      local expected = row.eventType == "good" and { "delivered", 0 } or { "pending", 1 }
      assert.same(expected, { row.status, row.attempts })
    end
    local stats = observer:stats()
    assert.same({ rounds, rounds }, { stats.pending, stats.delivered })
  end)
end)

on_each_server("a client's clock that differs from the server's", function(new_place)
  local function start_skewed(place, hours, code)
    local library = assert(package.searchpath("spec.skew", package.cpath))
    return place:start(code, {
      LD_PRELOAD = (support.preload and support.preload .. ":" or "") .. library,
      CLOCK_SKEW_SECONDS = tostring(hours * 3600),
    })
  end

  it("neither takes a live worker's lease nor loses its own", function()
    local place = new_place()
    local box = place:open()
    box:emit("t", "entry", 1, {})
    assert(box:flush())
    start_skewed(
      place,
      -2,
      [[
      local box = open({ lease_ms = 600000 })
      assert(box:subscribe("s", "*", function()
        print("holding")
        uv.sleep(600000)
      end))
      box:process_batch()
    ]]
    ):await_output("holding")
    local output = start_skewed(
      place,
      2,
      [[
      local box <close> = open()
      assert(box:subscribe("s", "*", function() end))
      print(assert(box:process_batch()).processed)
    ]]
    ):succeed()
    assert.equal("0\n", output)
  end)

  it("makes no lease, retry or delay longer when it is ahead", function()
    local place = new_place()
    local box = place:open()
    local ahead = start_skewed(
      place,
      2,
      [[
      local box = open({ retry = { base_ms = 50 } })
      assert(box:subscribe("retried", "retried", function() return false end))
      box:emit("retried", "entry", 1, {})
      assert(box:process_batch(1).failed == 1)
      box:close()

      box = open({ lease_ms = 1000 })
      assert(box:subscribe("delayed", "delayed", function() end))
      assert(box:pause("delayed"))
      assert(box:subscribe("leased", "leased", die))
      box:emit("delayed", "entry", 1, {}, nil, { delay_ms = 50 })
      box:emit("leased", "entry", 1, {})
      box:process_batch()
    ]]
    )
    assert.equal(-9, ahead:wait(), ahead:output())
    for _, name in ipairs({ "retried", "delayed", "leased" }) do
      support.collect(box, name, name)
    end
    assert(box:resume("delayed"))
    support.wait_for("all three deliveries", function()
      return box:process_batch() and box:stats().delivered == 3
    end)
    for _, row in ipairs(place:view()) do
      assert.is_true(row.createdAt > (os.time() + 3600) * 1000)
    end
  end)

  it("makes no retry come early when it is behind", function()
    local place = new_place()
    local box = place:open()
    start_skewed(
      place,
      -2,
      [[
      local box <close> = open({ retry = { base_ms = 600000, cap_ms = 600000 } })
      assert(box:subscribe("s", "*", function() return false end))
      box:emit("t", "entry", 1, {})
      assert(box:process_batch().failed == 1)
    ]]
    ):succeed()
    local events = support.collect(box, "s", "*")
    support.drain(box)
    assert.equal(0, #events)
    assert.is_true(place:view()[1].createdAt < (os.time() - 3600) * 1000)
    support.advance(box, 600000)
    support.drain(box)
    assert.equal(1, #events)
  end)
end)

on_each_server("a password", function(new_place)
  it("stays out of the message when it is wrong or the URL is malformed", function()
    local place = new_place()
    local scheme, address, rest = place.url:match("^(.-//).-(127%.0%.0%.1:%d+)(.*)$")
    for _, authority in ipairs({
      "nobody:sesame7@" .. address,
      "nobody:sesame7%40sesame8@" .. address,
      "nobody:sesame7%zz@" .. address,
      "nobody:sesame7%00sesame8@" .. address,
      "nobody:sesame7 sesame8@" .. address,
      "nobody:sesame7@" .. address .. "x",
      "nobody:sesame7@[" .. address,
      "127.0.0.1:sesame7/sesame8@" .. address,
      "127.0.0.1:sesame7?sesame8@" .. address,
      "127.0.0.1:sesame7#sesame8@" .. address,
    }) do
      local called, box, message =
        pcall(outbox.open, scheme .. authority .. rest, { spool_dir = place.spool_dir })
      message = called and message or box
      assert.is_string(message, authority)
      assert.is_nil(message:find("sesame"), message)
    end
  end)

  it("stays out of errors, logs and spools while the server cannot be reached", function()
    local place = new_place()
    local password = place.url:match("//[^/@]-:([^/@]+)@")
    if not password then
      return require("busted").pending("the server's URL has no password")
    end
    local proxy = new_proxy(place)
    local box = proxy.place:open()
    proxy:drop_reply(1)
    support.wait_for("a warning", function()
      box:emit("t", "entry", 1, {})
      return #place:logged("events wait in the spool") > 0
    end)
    local said = {
      select(2, box:flush()),
      select(2, box:stats()),
      select(2, box:process_batch()),
      tostring(box),
      select(2, box:close()),
      (support.shell("ls " .. place.spool_dir .. "; cat " .. place.spool_dir .. "/*")),
    }
    for _, line in ipairs(place.log) do
      table.insert(said, line.message)
    end
    assert.is_nil(table.concat(said):find(password, 1, true))
  end)
end)

on_each_server("a fork with live connections", function(new_place)
  -- Once the proxy refuses new connections, the parent goes on only if its own are sound.
  it("leaves them to the parent, however the child ends", function()
    local place = new_place()
    local proxy = new_proxy(place)
    proxy.place
      :start(([[
        local box <close> = open()
        assert(box:subscribe("all", "*", function(event) note("seen", event.payload.n) end))
        local function deliver(n)
          box:emit("t", "entry", 1, { n = n })
          assert(box:process_batch().delivered == 1)
        end
        local function fork(child_does)
          local child = system.fork()
          if child == 0 then child_does() end
          system.wait(child)
        end
        deliver(1)
        fork(function() deliver(2) os.exit(0, true) end)
        deliver(3)
        io.open(%q, "w"):close()
        fork(function() box:close() os.exit(0) end)
        deliver(4)
        fork(function() os.exit(0, true) end)
        deliver(5)
        fork(die)
        deliver(6)
      ]]):format(proxy.dir .. "/refusing"))
      :succeed()
    assert.same({ "1", "2", "3", "4", "5", "6" }, place:notes("seen"))
  end)
end)
