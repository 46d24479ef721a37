local outbox = require("outbox")
local support = require("spec.support")

if not os.getenv("OUTBOX_TEST_MONGODB") then
  return
end
local store = require("spec.support.stores.mongodb")

local ROW = { eventType = "t", aggregateType = "a", aggregateId = "1", payload = "1" }

describe("the store on #mongodb", function()
  local place

  before_each(function()
    place = support.place("mongodb")
  end)

  local function collections()
    local names = {}
    for index, entry in ipairs(store.command(place, "listCollections", 1).cursor.firstBatch) do
      names[index] = entry.name
    end
    table.sort(names)
    return names
  end

  local function refusal(url, options)
    options = options or {}
    options.spool_dir = place.spool_dir
    local box, message, code = outbox.open(url, options)
    assert.is_nil(box)
    return message, code
  end

  local function set_version(version)
    local update = { q = {}, u = { ["$set"] = { version = version } } }
    store.command(place, "update", "svelty_outbox_format", { updates = { update } })
  end

  it("leaves another program's svelty_outbox untouched", function()
    store.command(place, "insert", "svelty_outbox", { documents = { { status = "pending" } } })
    local message, code = refusal(place.url)
    assert.matches("did not create", message)
    assert.same({ "format", { "svelty_outbox" } }, { code, collections() })
  end)

  it("creates nothing when told not to", function()
    assert.equal("not_found", select(2, refusal(place.url, { create = false })))
    assert.same({}, collections())
  end)

  it("refuses a newer format, and finishes a creation that was cut short", function()
    local identity = place:open():about().identity
    set_version(1000)
    assert.matches("format 1000", (refusal(place.url)))
    set_version(0)
    store.command(place, "drop", "svelty_outbox_queue")
    local box = place:open()
    support.collect(box, "all", "*")
    support.emit_many(box, 3)
    assert.same({ 3, identity }, { support.drain(box).delivered, box:about().identity })
  end)

  it("is created once by processes that open it together", function()
    local processes = {}
    for index = 1, 6 do
      processes[index] = place:start([[
        local box = open()
        box:emit("a", "b", 1, {})
        assert(box:close())
      ]])
    end
    for _, process in ipairs(processes) do
      assert.equal("", process:succeed())
    end
    assert.equal(6, #place:view())
  end)

  it("says what is wrong with a URL, without its password", function()
    local host = place.url:match("@([^/]+)")
    for url, reason in pairs({
      ["mongodb://HOST"] = "names no database",
      ["mongodb://HOST/db?tsl=true"] = "tsl",
      ["mongodb://u:hunter2:x@HOST/db"] = "percent%-encoded",
      ["mongodb://u:hunter2%zz@HOST/db"] = "escapes",
      ["mongodb://u:x@hunter2@HOST/db"] = "%%40",
      ["mongodb://HOST/db?hunter2@HOST/db"] = "not valid",
      ["mongodb://HOST/hunter2@localhost"] = "%%2F",
      ["mongodb://u:hunter2@HOST/db"] = "Authentication failed",
    }) do
      local message = refusal((url:gsub("HOST", host)))
      assert.matches(reason, message)
      assert.not_matches("hunter2", message)
    end
  end)

  it("shows each position of a block in the view", function()
    local box = place:open({ retry = { attempts = 1 } })
    support.collect(box, "all", "*", nil, function(event)
      return event.payload.n % 2 == 1
    end)
    support.emit_many(box, 130)
    assert.equal(63, box:process_batch(63).processed)
    local rows = place:view()
    for n = 1, 130 do
      local status = n > 63 and "pending" or n % 2 == 1 and "delivered" or "failed"
      assert.same({ status, status == "delivered" }, { rows[n].status, rows[n].deliveredAt ~= nil })
    end
  end)

  it("takes in the values that other programs have, in any locale", function()
    local box = place:open()
    local events = support.collect(box, "all", "*")
    local object_id = "0123456789abcdef01234567"
    local uuid = "0b7e4f4e-8a51-4d6c-9d3b-1f2a3b4c5d6e"
    local documents = {
      { aggregateId = { ["$oid"] = object_id }, payload = { n = 4.5, tags = outbox.array() } },
      { _id = { ["$uuid"] = uuid }, aggregateId = 42, payload = { 1, 2 } },
      { aggregateId = 1e15, payload = 7, tenantId = outbox.null },
      { aggregateId = "x", payload = "{}", createdAt = { ["$date"] = "2026-01-01T00:00:00Z" } },
    }
    for _, document in ipairs(documents) do
      document.eventType, document.aggregateType = "t", "a"
    end
    store.command(place, "insert", "svelty_outbox_intake", { documents = documents })
    assert.error_matches(function()
      place:insert_intake({ eventType = "t" })
    end, "validation")

    local locale = place.dir .. "/de_DE.UTF-8"
    support.run("localedef -i de_DE -f UTF-8 " .. locale)
    local german = [[
      local box = open()
      uv.os_setenv("LOCPATH", dir)
      assert(os.setlocale("de_DE.UTF-8"))
      assert(box._core:take_in())
    ]]
    place:start(german):succeed()
    assert.equal(4, support.drain(box).delivered)
    assert.same(
      { object_id, { n = 4.5, tags = {} } },
      { events[1].aggregate_id, events[1].payload }
    )
    assert.same(
      { uuid, "42", { 1, 2 } },
      { events[2].id, events[2].aggregate_id, events[2].payload }
    )
    assert.same({ "1000000000000000", "default" }, { events[3].aggregate_id, events[3].tenant })
    assert.same({ "7", 1767225600000 }, { events[3].json, events[4].created_at })
  end)

  it("is not blocked by an intake document as large as the server takes", function()
    local box = place:open()
    local events = support.collect(box, "all", "*")
    local client <close> = store.connect(place.url)
    local insert = '{"insert":"svelty_outbox_intake","documents":[{"_id":1,"eventType":"t",'
      .. '"aggregateType":"a","aggregateId":"1","payload":"%s"}]}'
    assert.not_matches(
      "writeErrors",
      client:run(place.database, insert:format(("x"):rep(16777100)))
    )
    place:insert_intake(ROW)
    assert.same({ delivered = 1, failed = 1 }, support.drain(box))
    assert.equal("1", events[1].json)
    assert.matches("larger than 4 MiB", box:failures()().last_error)
  end)

  describe("with a lock that is held", function()
    local box, holder_url

    -- The holder passes for another box on the same store, whose name the profiler tells.
    before_each(function()
      box = place:open({ flush_ms = 3600000, wait_ms = 30000 })
      store.command(place, "profile", 2)
      box:pending_count()
      store.command(place, "profile", 0)
      for _, operation in ipairs(store.documents(place, "system.profile")) do
        if operation.appName then
          local name = operation.appName:gsub(" ", "%%20")
          holder_url = ("%s&appName=%s&readConcernLevel=majority"):format(place.url, name)
        end
      end
    end)

    local function start_holder(afterwards)
      local holder = place:start(([[
        local client = require("spec.mongodb.client")(%q)
        local function write()
          return client:run(%q, '{"update": "svelty_outbox_head", "updates": [{"q": {},'
            .. '"u": {"$inc": {"position": 1}}}]}')
        end
        assert(client:begin() and write())
        print("locked")
        %s
      ]]):format(holder_url, place.database, afterwards))
      holder:await_output("locked")
      return holder
    end

    local function next_position()
      local id = box:emit("a", "b", 1, {})
      assert(box:flush())
      return box:get(id).position
    end

    it("gets past a process that was killed", function()
      start_holder("die()"):wait()
      assert.equal(1, next_position())
    end)

    it("gets past a process that is stopped, which then cannot commit", function()
      local holder = start_holder([[
        while not io.open(dir .. "/resume") do uv.sleep(10) end
        print((client:commit()))
      ]])
      assert.equal(1, next_position())
      support.write_file(place.dir .. "/resume", "")
      assert.equal("locked\nfalse\n", holder:succeed())
    end)

    it("waits for one that is at work, or else says that it is busy", function()
      local hasty = place:open({ flush_ms = 3600000, wait_ms = 0 })
      hasty:emit("a", "b", 1, {})
      local holder = start_holder([[
        for _ = 2, 30 do uv.sleep(100) assert(write()) end
        assert(client:commit())
      ]])
      assert.equal("busy", select(3, hasty:flush()))
      assert.equal(31, next_position())
      holder:succeed()
    end)
  end)

  describe("with a worker", function()
    local function streams()
      local client <close> = store.connect(place.url)
      local pipeline = {
        { ["$currentOp"] = { idleCursors = true } },
        { ["$match"] = { ns = place.database .. ".$cmd.aggregate", ["cursor.tailable"] = true } },
      }
      local reply = store.run(client, "admin", "aggregate", 1, { pipeline = pipeline, cursor = {} })
      return reply.cursor.firstBatch
    end

    local function await_stream(what, changes)
      support.wait_for(what, function()
        local stream = streams()[1]
        return stream and stream.cursor.nDocsReturned == changes
      end)
    end

    it("follows appends and intake by a change stream, which ends with the box", function()
      local worker, producer = place:open(), place:open()
      support.collect(worker, "other", "other")
      assert(worker:step())
      await_stream("the stream", 0)
      producer:emit("a", "b", 1, {})
      await_stream("news of the append", 1)
      place:insert_intake(ROW)
      await_stream("news of the document, and of its append", 3)
      assert(worker:close())
      assert.same({}, streams())
    end)
  end)
end)
