local cqueues = require("cqueues")
local support = require("spec.support")
local uv = require("luv")

local NEVER_MS = 1 << 30
local NOTING = { handlers = "spec.hosts.noting" }

local function await_seen(place, count)
  return table.concat(place:await_notes("seen", count), " ")
end

local function emit(box, n)
  return box:emit("entry:create", "entry", 1, { n = n })
end

support.on_each_store("polling on a thread", function(new_place)
  local place, box
  before_each(function()
    place = new_place()
    support.setenv("SEEN", place.dir .. "/seen")
    box = place:open()
  end)

  it("delivers until it is stopped, and again when it is started", function()
    assert(box:start_polling(NEVER_MS, NOTING))
    assert(box:start_polling(NEVER_MS, NOTING))
    emit(box, 1)
    await_seen(place, 1)
    box:stop_polling()
    box:stop_polling()
    local id = emit(box, 2)
    assert(box:flush())
    support.sleep(50)
    assert.equal("pending", box:get(id).status)
    assert(box:start_polling(NEVER_MS, NOTING))
    assert.equal("1 2", await_seen(place, 2))
  end)

  it("logs through the host's box", function()
    assert(box:start_polling(nil, NOTING))
    local id = emit(box, nil)
    support.wait_for("the dead letter's line", function()
      return box:flush() and place:logged("there is no n")[1]
    end)
    assert.same({ subscription = "noting", id = id }, place:logged("there is no n")[1].fields)
  end)

  it("lets the host exit at any moment, and loses nothing", function()
    for n = 1, 5 do
      place
        :start(([[
        local box = open()
        assert(box:start_polling(nil, { handlers = "spec.hosts.noting" }))
        box:emit("entry:create", "entry", 1, { n = 1 })
        uv.sleep(%d)
        os.exit(true)
      ]]):format(n * n))
        :succeed()
    end
    assert.equal(5, #require("outbox.testing").emitted(place:open()))
  end)

  it("goes on in both processes after a fork #uninstrumented", function()
    place
      :start([[
      local box = open()
      assert(box:start_polling(nil, { handlers = "spec.hosts.noting" }))
      local function deliver(n)
        box:emit("entry:create", "entry", n, { n = n })
        repeat uv.sleep(5) until box:pending_count() == 0
      end
      deliver(1)
      local child = system.fork()
      if child == 0 then os.exit(true, true) end
      assert(system.wait(child) == 0)
      deliver(2)
      if system.fork() > 0 then os.exit(true, true) end -- as a daemon's parent does
      repeat uv.sleep(5) until io.open(dir .. "/done") or not uv.fs_stat(dir)
      box:close()
      note("seen", "closed")
    ]])
      :succeed()
    emit(box, 3)
    await_seen(place, 3)
    support.write_file(place.dir .. "/done", "")
    assert.equal("1 2 3 closed", await_seen(place, 4))
  end)
end)

describe("start_polling", function()
  local place, box
  before_each(function()
    place = support.place()
    box = place:open()
  end)

  local function refuses(pattern, ...)
    local arguments = table.pack(...)
    assert.error_matches(function()
      box:start_polling(table.unpack(arguments, 1, arguments.n))
    end, pattern)
  end

  it("raises where a function registered here could never run", function()
    support.collect(box, "noting", "entry:*")
    refuses("cannot run the functions registered here for noting")
    assert(box:start_polling(nil, NOTING))
    support.collect(box, "late", "*")
    assert.equal(1, #place:logged("cannot run the function registered for late"))
    box:stop_polling()
    refuses("registered here for late:", nil, NOTING)
  end)

  it("raises for bad options, and for handlers that do not load", function()
    refuses("interval_ms must be", 0)
    refuses("loop must be the luv module or a cqueues controller", 1, { loop = {} })
    refuses("not both", 1, { loop = uv, handlers = "x" })
    refuses("module 'no.such' not found", 1, { handlers = "no.such" })
    refuses("must return function%(box%)", 1, { handlers = "string" })
  end)

  it("sends webhooks with no handlers at all", function()
    local receiver = require("spec.webhooks.receiver").start()
    box = place:open({ allow_networks = { "127.0.0.0/8" } })
    assert(box:webhook("shop", { url = receiver.url, secret = ("s"):rep(32), events = "*" }))
    assert(box:start_polling())
    local id = emit(box, 1)
    support.wait_for("the webhook", function()
      return box:get(id).status == "delivered"
    end)
  end)

  it("does not poll under DISABLE_OUTBOX", function()
    support.setenv("DISABLE_OUTBOX", "true")
    assert.equal("disabled", select(3, place:open():start_polling(1, { handlers = "no.such" })))
  end)
end)

-- Each runs its loop until nothing is left on it.
local LOOPS = {
  luv = [[local loop = uv; local function run() uv.run() end]],
  cqueues = [[local loop = require("cqueues").new(); local function run() assert(loop:loop()) end]],
}

for name, prelude in pairs(LOOPS) do
  support.on_each_store("polling on " .. name, function(new_place)
    it("is woken by another process, and leaves the loop empty when the box closes", function()
      local place = new_place()
      local host = place:start(prelude .. [[
        local box = open()
        box:subscribe("all", "*", function(event)
          note("seen", event.payload.n)
          if event.payload.n == 2 then box:close() end
        end)
        assert(box:start_polling(1 << 30, { loop = loop }))
        run()
      ]])
      local box = place:open()
      emit(box, 1)
      await_seen(place, 1)
      emit(box, 2)
      assert.equal("", host:succeed())
      assert.equal("1 2", await_seen(place, 2))
    end)
  end)
end

for name, prelude in pairs(LOOPS) do
  describe("polling on " .. name, function()
    it("can be restarted, and closed after the loop's last turn", function()
      local place = support.place()
      assert.equal(
        "",
        place
          :start(prelude .. [[
        local box <close> = open()
        box:subscribe("all", "*", function(event)
          note("seen", event.payload.n)
          box:stop_polling()
        end)
        assert(box:start_polling(nil, { loop = loop }))
        box:stop_polling()
        assert(box:start_polling(nil, { loop = loop }))
        box:emit("entry:create", "entry", 1, { n = 1 })
        run()
        assert(box:start_polling(nil, { loop = loop }))
      ]])
          :succeed()
      )
      assert.same({ "1" }, place:notes("seen"))
    end)
  end)
end

describe("a box in a cqueues loop", function()
  it("can be polled itself, and a handler that yields holds up no other subscription", function()
    local box, loop = support.place():open(), cqueues.new()
    local quick, gate = support.collect(box, "quick", "*"), require("cqueues.condition").new()
    local slow = support.collect(box, "slow", "*", nil, function()
      while #quick < 3 do
        gate:wait(0.005)
      end
    end)
    support.emit_many(box, 3, "one")
    loop:wrap(function()
      while box:pending_count() > 0 do
        assert(box:step())
        cqueues.poll(box, 0.02)
      end
    end)
    assert(loop:loop(60))
    assert.same({ 1, 2, 3 }, support.pluck(slow))
    assert.same({ 1, 2, 3 }, support.pluck(quick))
  end)
end)
