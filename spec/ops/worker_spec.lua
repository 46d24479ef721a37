local command = require("spec.ops.command")
local outbox = require("outbox")
local support = require("spec.support")
local uv = require("luv")

local function handlers_file(place, body)
  local path = place.dir .. "/handlers.lua"
  local text = 'local uv, dir = require("luv"), %q\n'
    .. 'return function(box) assert(box:subscribe("s", "*", function(event) %s end)) end'
  support.write_file(path, text:format(place.dir, body))
  return path
end

local BLOCKS_UNTIL_RELEASED = [[
  io.stderr:write("running ", event.payload.n, "\n")
  while not uv.fs_stat(dir .. "/release") do uv.sleep(5) end
]]

-- A worker whose handler is busy with the first of 50 events.
local function start_blocked(place)
  local box = place:open()
  support.emit_many(box, 50)
  assert(box:flush())
  local handlers = handlers_file(place, BLOCKS_UNTIL_RELEASED)
  local worker = command.start(place, "worker", "--handlers", handlers, "--lease", "1h")
  worker:await_output("running 1\n")
  return worker, box
end

local function catches_sigterm(process)
  local mask = support.read_file(("/proc/%d/status"):format(process.pid)):match("SigCgt:%s*(%x+)")
  return tonumber(mask, 16) >> (uv.constants.SIGTERM - 1) & 1 == 1
end

support.on_each_store("outbox worker", function(new_place)
  it("on SIGTERM finishes the running event, and frees the claimed ones uncharged", function()
    local place = new_place()
    local worker, box = start_blocked(place)
    worker:signal("sigterm")
    support.write_file(place.dir .. "/release", "")
    assert.equal(1, select(2, worker:succeed():gsub("running", "")))
    assert.matches("the worker has stopped", worker:output())

    local events = support.collect(box, "s", "*")
    assert.same({ processed = 49, delivered = 49, failed = 0 }, box:process_batch(100))
    assert.same(support.range(2, 50), support.pluck(events))
    for _, event in ipairs(events) do
      assert.equal(1, event.attempt)
    end
  end)

  it("with --drain ends when nothing is due, and logs as JSON", function()
    local place = new_place()
    local box = place:open()
    local ids = support.emit_many(box, 3)
    assert(box:flush())
    local handlers = handlers_file(
      place,
      [[if event.payload.n == 2 then error(require("outbox").permanent("no\27\n")) end
        if event.payload.n == 3 then error(require("outbox").retry_after(200000)) end]]
    )
    local worker =
      command.start(place, "worker", "--drain", "--handlers", handlers, "--log-format=json")
    local by_level = {}
    for line in worker:succeed():gmatch("[^\n]+") do
      local entry = outbox.decode(line)
      assert.matches("^%d+%-%d+%-%d+T[%d:.]+Z$", entry.time)
      by_level[entry.level] = entry
    end
    assert.same({ ids[2], "s" }, { by_level.error.id, by_level.error.subscription })
    local stats = box:stats()
    assert.same({ 1, 1, 1 }, { stats.delivered, stats.failed, stats.pending })
  end)

  it("with --retain prunes as it runs, but never what failed", function()
    local place = new_place()
    local box = place:open()
    local handlers =
      handlers_file(place, 'return event.type ~= "bad", require("outbox").permanent()')
    local worker = command.start(place, "worker", "--handlers", handlers, "--retain", "1s")
    worker:await_output("the worker has started")
    local bad = box:emit("bad", "entry", 0, {})
    support.emit_many(box, 5000)
    support.wait_for("pruning", function()
      local stats = box:stats()
      return stats.emitted == 5001 and stats.pending + stats.delivered == 0
    end)
    assert.equal("failed", box:get(bad).status)
    worker:await_output("pruned")
    worker:signal("sigint")
    worker:succeed()
  end)
end)

describe("outbox worker", function()
  it("ends at once on a second signal", function()
    local worker = start_blocked(support.place())
    assert.is_true(catches_sigterm(worker))
    worker:signal("sigterm")
    support.wait_for("the first signal to arrive", function()
      return not catches_sigterm(worker)
    end)
    assert.is_false(worker:has_ended())
    worker:signal("sigint")
    assert.equal(-uv.constants.SIGINT, worker:wait())
  end)

  it("keeps what is younger than --retain, and prunes past a long run of dead letters", function()
    local place = support.place()
    local box = place:open({
      log = function() end,
    })
    support.advance(box, -2 * 3600000)
    support.collect(box, "fine", "*")
    support.collect(box, "broken", "bad", nil, function()
      return nil, outbox.permanent()
    end)
    for n = 1, 5000 do
      box:emit("bad", "entry", n, {})
    end
    support.emit_many(box, 100)
    support.drain(box)
    support.advance(box, 2 * 3600000)
    support.emit_many(box, 7)
    support.drain(box)
    command.output(place, "worker", "--drain", "--retain", "1h")
    assert.same({ 7, 5000 }, { box:stats().delivered, box:stats().failed })
  end)

  it("says what is wrong with a handlers file, before it creates a store", function()
    local place = support.place()
    local path = place.dir .. "/handlers.lua"
    for text, expected in pairs({
      ["return {}"] = "must return a function(box), not table",
      ["return function("] = "cannot load the handlers: ",
      ["error('no config')"] = "no config",
    }) do
      support.write_file(path, text)
      local _, status, errors = command.run(place, "worker", "--handlers", path)
      assert.equal(2, status)
      assert.matches(expected, errors, 1, true)
    end
    assert.is_nil((uv.fs_stat(place.url)))
  end)

  it("does not run under DISABLE_OUTBOX", function()
    support.setenv("DISABLE_OUTBOX", "true")
    local _, status, errors = command.run(support.place(), "worker")
    assert.equal(1, status)
    assert.matches("turned off by DISABLE_OUTBOX", errors)
  end)

  it("gives the signals back when run returns", function()
    local process = support.place():start([[
      local box = open()
      local function signal() uv.kill(uv.os_getpid(), "sigterm") end
      assert(box:run({ stop_on_signal = true, chore = signal }))
      box:subscribe("s", "*", function() print("delivered") end)
      box:emit("t", "a", 1, {})
      assert(box:run({ idle_exit_ms = 0 }))
      signal()
    ]])
    assert.same({ -uv.constants.SIGTERM, "delivered\n" }, { process:wait(), process:output() })
  end)

  if support.is_installed("systemd-analyze") then
    it("has an example unit that systemd accepts", function()
      local path = support.scratch_dir() .. "/outbox-worker.service"
      local unit = support.read_file("examples/systemd/outbox-worker.service")
      support.write_file(path, (unit:gsub("/usr/local/bin/outbox", uv.cwd() .. "/bin/outbox")))
      assert.not_matches("outbox", support.run("systemd-analyze verify " .. path))
    end)
  end
end)
