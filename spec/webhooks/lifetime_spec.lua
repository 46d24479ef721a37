local receiver = require("spec.webhooks.receiver")
local support = require("spec.support")

describe("the sender", function()
  local PRELUDE = [[
    local box = open({ allow_networks = "127.0.0.1", ca_file = os.getenv("CA_FILE") })
    local function emit(first, last)
      for n = first, last do box:emit("entry:create", "entry", n, { n = n }) end
    end
    local function count(directory)
      local entries, scan = 0, uv.fs_scandir("/proc/self/" .. directory)
      while uv.fs_scandir_next(scan) do entries = entries + 1 end
      return entries
    end
    assert(box:webhook("shop", { url = os.getenv("URL") }))
  ]]

  local function start(place, shop, code)
    local url, ca_file = shop:behind_tls({ http2 = true })
    -- A forked child leaves libcurl's memory behind, on purpose.
    local leaks = code:find("fork") and "detect_leaks=0" or nil
    return place:start(PRELUDE .. code, { URL = url, CA_FILE = ca_file, ASAN_OPTIONS = leaks })
  end

  it("leaves no thread or descriptor behind", function()
    local process = start(
      support.place(),
      receiver.start(),
      [[
      box:close()
      local threads, descriptors
      for _ = 1, 3 do
        box = open({ allow_networks = "127.0.0.1", ca_file = os.getenv("CA_FILE") })
        emit(1, 10)
        assert(box:process_batch().delivered == 10 and box:test_webhook("shop").ok)
        box:close()
        threads, descriptors = threads or count("task"), descriptors or count("fd")
      end
      while count("task") > threads do uv.sleep(1) end
      print(count("fd") - descriptors)]]
    )
    assert.equal("0\n", process:succeed())
  end)

  it("keeps its requests and its connection through a fork, and the child has its own", function()
    local shop = receiver.start("return { delay_ms = request.number <= 5 and 200 or 0 }")
    start(
      support.place(),
      shop,
      [[
      emit(1, 5)
      assert(box:flush())
      repeat box:step() uv.sleep(1) until box:stats().subscriptions[1].workers == 1
      uv.sleep(50)
      local child = system.fork()
      if child == 0 then
        assert(box:test_webhook("shop").ok)
        os.exit(box:close(), true)
      end
      assert(system.wait(child) == 0)
      repeat box:step() uv.sleep(1) until box:pending_count() == 0
      box:stop()

      child = system.fork()
      if child == 0 then
        emit(6, 6)
        assert(box:run({ idle_exit_ms = 0 }))
        os.exit(box:pending_count() == 0, true)
      end
      assert(system.wait(child) == 0)
      emit(7, 7)
      assert(box:process_batch().delivered == 1)
      assert(box:stats().subscriptions[1].failed_attempts == 0)]]
    ):succeed()

    local via = {}
    for _, request in ipairs(shop:requests()) do
      local n = tonumber(request.body:match('"n":(%d)')) or "test"
      assert.is_nil(via[n])
      via[n] = request.headers.via
    end
    assert.equal(via[1], via[7])
    assert.not_equal(via[1], via[6])
  end)

  it("finishes what is in flight when its Lua state is closed", function()
    local place, shop = support.place(), receiver.start("return { delay_ms = 100 }")
    local process = start(
      place,
      shop,
      ([[
      emit(1, 200)
      repeat box:step() uv.sleep(1) until uv.fs_stat(%q).size > 0
    ]]):format(shop.dir .. "/requests")
    )
    process:succeed()
    local stats = place:open():stats()
    assert.same({ shop:count(), 0 }, { stats.delivered, stats.subscriptions[1].workers })
  end)

  it("lets the process exit in the middle of its work", function()
    local shop = receiver.start()
    for _ = 1, 3 do
      local process = start(
        support.place(),
        shop,
        [[
        emit(1, 5000)
        repeat box:step() uv.sleep(1) until box:stats().delivered > 0
        os.exit(true)]]
      )
      process:succeed()
    end
  end)
end)
