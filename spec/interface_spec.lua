local instant = require("outbox.instant")
local outbox = require("outbox")
local support = require("spec.support")

describe("the interface", function()
  it("raises on misuse, naming what was wrong", function()
    local place = support.place()
    local box = place:open()
    local url = place.url
    for _, case in ipairs({
      { "url must be a string", outbox.open },
      { "url must be a file", outbox.open, ":memory:" },
      { "not redis://", outbox.open, "redis://user:secret@localhost" },
      { 'unknown option "flush"', outbox.open, url, { flush = 1 } },
      { 'options.sync must be "full" or "normal"', outbox.open, url, { sync = "off" } },
      { "options.lease_ms must be a whole number", outbox.open, url, { lease_ms = 0.5 } },
      { 'retry has an unknown option "tries"', outbox.open, url, { retry = { tries = 1 } } },
      { "retry.schedule_ms[2] must be", outbox.open, url, { retry = { schedule_ms = { 1, -1 } } } },
      { "event_type must be a string, not nil", box.emit, box },
      { "aggregate_type is empty", box.emit, box, "a", "" },
      { "aggregate_id must be a string or an integer", box.emit, box, "a", "b", 1.5, {} },
      { "tenant must be a string, not table", box.emit, box, "a", "b", 1, {}, {} },
      { 'unknown option "delay"', box.emit, box, "a", "b", 1, {}, "t", { delay = 1 } },
      { "patterns must be an event type", box.subscribe, box, "s", "*:create", print },
      { "patterns must not be an empty list", box.subscribe, box, "s", {}, print },
      { "handler must be a function", box.subscribe, box, "s", "*" },
      {
        "lanes must be an integer from 1 to 256",
        box.subscribe,
        box,
        "s",
        "*",
        print,
        { lanes = 0 },
      },
      { "limit must be an integer", box.process_batch, box, 0 },
      { 'unknown option "idle"', box.run, box, { idle = 1 } },
      { "an id or a filter", box.discard, box },
      { 'unknown option "tennant"', box.retry, box, { tennant = "acme" } },
      { "looks like epoch seconds", box.cleanup, box, os.time() },
      { "older_than must be epoch milliseconds or ISO 8601", box.cleanup, box, "yesterday" },
    }) do
      assert.error_matches(function()
        case[2](table.unpack(case, 3))
      end, case[1], nil, true)
    end
    assert.same({ 0, {} }, { box:pending_count(), box:stats().subscriptions })
  end)

  it("gives the default backoff", function()
    local waits = {}
    for index, attempts in ipairs({ 0, 1, 2, 3, 9, 10, 64, math.maxinteger }) do
      waits[index] = outbox.backoff_ms(attempts)
    end
    assert.same({ 0, 1000, 2000, 4000, 256000, 300000, 300000, 300000 }, waits)
  end)

  it("reads instants as ISO 8601", function()
    for text, epoch_ms in pairs({
      ["1970-01-01"] = 0,
      ["2024-02-29T12:00:00Z"] = 1709208000000,
      ["2024-02-29 12:00"] = 1709208000000,
      ["2024-02-29T13:30:00.25+01:30"] = 1709208000250,
      ["2024-02-29T07:00:00,123456-05"] = 1709208000123,
      ["2100-03-01T00:00:00+0000"] = 4107542400000,
    }) do
      assert.equal(epoch_ms, instant.parse(text))
    end
    for _, text in ipairs({
      "2023-02-29",
      "2024-13-01",
      "2024-01-01T24:00",
      "2024-01-01T1:00",
      "01/02/2024",
    }) do
      assert.is_nil(instant.parse(text))
    end
    for epoch_ms = 0, 5e12, 9999999937 do
      assert.equal(epoch_ms, instant.parse(instant.format(math.tointeger(epoch_ms))))
    end
  end)

  it("says which rock a URL needs", function()
    local output = support
      .place()
      :start([[
      package.cpath = ""
      print(outbox.open("mysql://user:secret@127.0.0.1/db"))
    ]])
      :succeed()
    assert.matches("^nil\t.*install outbox%-mariadb\tnot_installed", output)
    assert.not_matches("secret", output)
  end)

  it("stores nothing and does not poll under DISABLE_OUTBOX, and warns once", function()
    local place = support.place()
    local enabled = place:open()
    support.setenv("DISABLE_OUTBOX", "true")
    local box = place:open()
    local events = support.collect(box, "all", "*")
    enabled:emit("a", "b", 1, {})
    assert(enabled:flush())
    assert.equal("disabled", select(3, box:emit("a", "b", 2, {})))
    assert.equal("disabled", select(3, box:run()))
    assert.same({ 1, 0, 1 }, { #place:view(), #events, #place:logged("DISABLE_OUTBOX") })
  end)

  it("is turned off by no other variable or value", function()
    support.setenv("BENCHMARK", "true")
    support.setenv("DISABLE_OUTBOX", "false")
    assert.is_string(support.place():open():emit("a", "b", 1, {}))
  end)

  it("writes warnings to standard error, with users' text made harmless", function()
    local output = support
      .place()
      :start([[
      local box <close> = open({ retry = { attempts = 1 } })
      box:subscribe("s", "*", function() return nil, "line\nforged\27[2J" end)
      box:emit("a", "b", 1, {})
      box:process_batch()
    ]])
      :succeed()
    assert.matches("^outbox: error: s: dead letter [^\n]*line forged %[2J\n$", output)
  end)

  it("goes on when the log function raises", function()
    local output = support
      .place()
      :start([[
      local box <close> = open({ retry = { attempts = 1 }, log = error })
      box:subscribe("s", "*", error)
      box:emit("a", "b", 1, {})
      print(box:process_batch().failed)
    ]])
      :succeed()
    assert.matches("dead letter.*\n1\n$", output)
  end)

  it("refuses to deliver from inside a handler, and lets one close the box", function()
    local place = support.place()
    local box = place:open()
    local problem
    support.collect(box, "s", "*", nil, function()
      problem = select(2, pcall(box.process_batch, box))
      box:close()
    end)
    support.emit_many(box, 3)
    assert.is_true(box:run())
    assert.matches("delivering already", problem)
    local stats = place:open():stats()
    assert.same({ 3, 0 }, { stats.pending, stats.subscriptions[1].workers })
  end)

  it("delivers again after an error in run has ended its coroutine", function()
    local box = support.place():open()
    local events = support.collect(box, "s", "*")
    assert.is_false((coroutine.resume(coroutine.create(box.run), box, { chore = error })))
    support.emit_many(box, 3)
    support.drain(box)
    assert.equal(3, #events)
  end)

  it("leaves no thread and no descriptor behind", function()
    local output = support
      .place()
      :start([[
      local function count(path)
        local entries, listing = 0, uv.fs_scandir(path)
        while uv.fs_scandir_next(listing) do entries = entries + 1 end
        return entries
      end
      for _ = 1, 2 do
        local box = open()
        box:subscribe("s", "*", function() end)
        box:emit("a", "b", 1, {})
        box:run({ idle_exit_ms = 10 })
        box:close()
        uv.sleep(50)
        print(count("/proc/self/fd"), count("/proc/self/task"))
      end
    ]])
      :succeed()
    local first, second = output:match("(.-)\n(.-)\n")
    assert.equal(first, second)
  end)

  it("leaves the host's signals to the host's thread", function()
    local output = support
      .place()
      :start([[
      local box <close> = open()
      box:subscribe("s", "*", function() end)
      box:emit("a", "b", 1, {})
      box:run({ idle_exit_ms = 0 })
      for task in require("lfs").dir("/proc/self/task") do
        if tonumber(task) then
          local status = io.open("/proc/self/task/" .. task .. "/status"):read("a")
          local blocks_sigterm = tonumber(status:match("SigBlk:%s*(%x+)"), 16) >> 14 & 1 == 1
          print(tonumber(task) == uv.os_getpid(), blocks_sigterm)
        end
      end
    ]])
      :succeed()
    assert.matches("^true\tfalse\nfalse\ttrue\nfalse\ttrue\n", output)
    assert.not_matches("false\tfalse", output)
  end)
end)
