local support = require("spec.support")

if not os.getenv("OUTBOX_TEST_MONGODB") then
  return
end
local cms = require("outbox.cms")
local store = require("spec.support.stores.mongodb")

describe("a host's transactions on #mongodb", function()
  local place, box, events

  before_each(function()
    place = support.place("mongodb")
    box = place:open()
    events = support.collect(box, "all", "*")
    store.command(place, "create", "posts")
  end)

  local function emit(db, n, options)
    options = options or {}
    options.transaction = db
    return box:emit("entry:update", "entry", 1, { n = n }, nil, options)
  end

  local function save(db, n)
    assert.equal(1, db:insert_one("posts", { _id = n }))
    return emit(db, n)
  end

  local function delivered()
    support.drain(box)
    return support.pluck(events)
  end

  local function posts()
    local ids = {}
    for index, post in ipairs(store.documents(place, "posts")) do
      ids[index] = post._id
    end
    return ids
  end

  local function session()
    local client = store.connect(place.url)
    support.defer(function()
      client:close()
    end)
    local function run(...)
      return store.run(client, place.database, ...)
    end
    return client, run
  end

  -- A driver of the host's own.
  local function attach()
    local client, run = session()
    local adapter = { database = place.database }
    function adapter.insert(collection, document)
      return run("insert", collection, { documents = { document } })
    end
    for name, method in pairs({ begin = "begin", commit = "commit", rollback = "abort" }) do
      adapter[name] = function()
        return client[method](client)
      end
    end
    return assert(box:attach(adapter)), client, run
  end

  it("commit documents and events together, or neither", function()
    local id = box:transaction(function(db)
      return save(db, 1)
    end)
    assert.error_matches(function()
      box:transaction(function(db)
        save(db, 2)
        error("changed my mind")
      end)
    end, "changed my mind")
    local refused = table.pack(box:transaction(function(db)
      save(db, 3)
      return nil, "no"
    end))
    assert.same({ nil, "no", n = 2 }, refused)
    assert.same({ { 1 }, { 1 } }, { posts(), delivered() })
    assert.equal(id, events[1].id)
  end)

  it("deliver a later commit at once, and an open one exactly if it commits", function()
    for _, commits in ipairs({ true, false }) do
      local first = coroutine.wrap(function()
        return box:transaction(function(db)
          save(db, commits and 1 or 3)
          return coroutine.yield()
        end)
      end)
      first()
      assert(box:transaction(function(db)
        save(db, commits and 2 or 4)
      end))
      assert.same(commits and { 2 } or { 2, 1, 4 }, delivered())
      assert.equal(commits, first(commits))
      assert.same(commits and { 2, 1 } or { 2, 1, 4 }, delivered())
    end
    assert.same({ 1, 2, 4 }, posts())
  end)

  it("do so through the host's own driver", function()
    local db, client = attach()
    for _, ending in ipairs({ "commit", "abort" }) do
      assert(client:begin())
      emit(db, "slow " .. ending)
      emit(attach(), "quick")
      assert.equal("quick", table.remove(delivered()))
      assert(client[ending](client))
      support.drain(box)
    end
    assert.same({ "quick", "slow commit", "quick" }, delivered())
  end)

  it("begin and end by an adapter", function()
    local db, _, run = attach()
    for n = 1, 2 do
      local result = db:transaction(function()
        run("insert", "posts", { documents = { { _id = n } } })
        emit(db, n)
        return n == 1
      end)
      assert.equal(n == 1, result)
    end
    assert.same({ { 1 }, { 1 } }, { posts(), delivered() })
  end)

  it("refuse an adapter to another database, and raise when one fails", function()
    local function insert()
      return nil, "no room"
    end
    local db, message, code = box:attach({ database = "other", insert = insert })
    assert.same({ nil, "invalid" }, { db, code })
    assert.matches(place.database, message)
    assert.error_matches(function()
      emit(box:attach({ database = place.database, insert = insert }), 1)
    end, "no room")
  end)

  it("go on after a repeated event id", function()
    for n = 1, 2 do
      assert(box:transaction(function(db)
        emit(db, n, { dedupe_key = "once" })
        emit(db, -n, { dedupe_key = "once" })
        return db:insert_one("posts", { _id = n })
      end))
    end
    assert.same({ { 1, 2 }, { 1 } }, { posts(), delivered() })
  end)

  it("keep their order among other programs' documents", function()
    local row = { eventType = "t", aggregateType = "entry", aggregateId = "1" }
    for n = 1, 10, 2 do
      box:transaction(function(db)
        emit(db, n)
      end)
      row.payload = ('{"n":%d}'):format(n + 1)
      place:insert_intake(row)
    end
    assert.same(support.range(1, 10), delivered())
  end)

  it("keep their order on a node that holds them in another", function()
    assert(box:transaction(function(db)
      for n = 1, 4200 do
        emit(db, n)
      end
    end))
    local documents, reversed = store.documents(place, "svelty_outbox_intake"), {}
    for index, document in ipairs(documents) do
      reversed[#documents + 1 - index] = document
    end
    store.command(place, "delete", "svelty_outbox_intake", { deletes = { { q = {}, limit = 0 } } })
    store.command(place, "insert", "svelty_outbox_intake", { documents = reversed })
    assert.equal(4200, box:pending_count())
    assert.same(support.range(1, 4200), delivered())
  end)

  it("write, read and delete documents exactly", function()
    local db = assert(box:attach())
    local post = { _id = "$a'\"", big = math.maxinteger, sum = 0.1 + 0.2, tags = { "ü\0" } }
    assert.equal(1, db:insert_one("posts", post))
    assert.same(post, db:find_one("posts", { _id = post._id }))
    assert.equal(1, db:update_one("posts", { _id = post._id }, { ["$set"] = { sum = 4.5 } }))
    assert.equal(4.5, db:find_one("posts", { _id = post._id }).sum)
    assert.equal(0, db:update_one("posts", { _id = 7 }, { ["$set"] = { sum = 1 } }))
    assert.error_matches(function()
      db:delete_one("posts", { _id = nil })
    end, "filter must not be empty")
    assert.error_matches(function()
      db:update_one("posts", { _id = post._id }, { sum = 1 })
    end, "operator")
    assert.equal(1, db:delete_one("posts", { _id = post._id }))
    assert.is_nil(db:find_one("posts", { _id = post._id }))
  end)

  it("commit nothing after a write that failed unnoticed", function()
    local calls = 0
    local done, message, code = box:transaction(function(db)
      calls = calls + 1
      save(db, 1)
      db:insert_one("posts", { _id = 1 })
    end)
    assert.same({ nil, "conflict", 1 }, { done, code, calls })
    assert.matches("duplicate key", message)
    assert.same({ {}, {} }, { posts(), delivered() })
  end)

  it("are repeated after a conflict with another program", function()
    assert(box:attach():insert_one("posts", { _id = 1, views = 0 }))
    local client, run = session()
    local count = { ["$inc"] = { views = 1 } }
    assert(client:begin())
    run("update", "posts", { updates = { { q = { _id = 1 }, u = count } } })
    local calls = 0
    assert(box:transaction(function(db)
      calls = calls + 1
      if calls == 3 then
        assert(client:commit())
      end
      emit(db, calls)
      assert(db:update_one("posts", { _id = 1 }, count))
    end))
    assert.same({ 2, { 3 } }, { store.documents(place, "posts")[1].views, delivered() })
  end)

  it("do not wait for a document that their own thread holds", function()
    local holder = coroutine.create(box.transaction)
    assert(coroutine.resume(holder, box, function(db)
      save(db, 1)
      coroutine.yield()
    end))
    local calls = 0
    local function save_again(db)
      calls = calls + 1
      return db:insert_one("posts", { _id = 1 })
    end
    assert.same({ "busy", 1 }, { select(3, box:transaction(save_again)), calls })
    coroutine.close(holder)
    assert.equal(1, box:transaction(save_again))
    assert.same({}, delivered())
  end)

  it("keep out what another coroutine writes through the same db", function()
    local db = assert(box:attach())
    local holder = coroutine.wrap(db.transaction)
    holder(db, coroutine.yield)
    assert.equal("busy", select(3, db:insert_one("posts", { _id = 1 })))
    assert.error_matches(function()
      box:emit("entry:create", "entry", 1, { n = 1 }, nil, { transaction = db })
    end, "another coroutine's transaction")
    assert(holder(true))
    assert.same({ {}, {} }, { posts(), delivered() })
  end)

  it("nest, and fail whole if an inner one that wrote fails", function()
    local function outer(n, inner)
      return box:transaction(function(db)
        save(db, n)
        box:transaction(inner)
      end)
    end
    assert(outer(1, function(db)
      save(db, 2)
    end))
    assert(outer(3, function()
      return false
    end))
    local done, message = outer(4, function(db)
      save(db, 5)
      return false
    end)
    assert.is_nil(done)
    assert.matches("inner transaction", message)
    assert.same({ { 1, 2, 3 }, { 1, 2, 3 } }, { posts(), delivered() })
  end)

  it("carry outbox.cms", function()
    local db, heard = assert(box:attach()), {}
    box:listen("entryUpdated", function(change)
      heard[#heard + 1] = { change.id, #posts() }
    end)
    local function persist(action, id, write)
      local change = { action = action, collection = "posts", id = id }
      return cms.persist_with_outbox(box, db, change, function()
        return db[write](db, "posts", { _id = id })
      end)
    end
    assert.equal(1, (persist("create", "a", "insert_one")))
    assert.is_nil((persist("create", "a", "insert_one")))
    assert.equal(0, (persist("delete", "b", "delete_one")))
    assert(db:transaction(persist, "create", "b", "insert_one"))
    support.drain(box)
    assert.same({ "a", "b" }, support.pluck(events, "id"))
    assert.same({ { "a", 1 }, { "b", 2 } }, heard)
  end)

  it("go on after the server restarts, and never commit half", function()
    local calls = 0
    assert(box:transaction(function(db)
      calls = calls + 1
      save(db, 1)
      if calls == 1 then
        store.restart(place)
      end
      return db:insert_one("posts", { _id = 2 })
    end))
    assert.same({ { 1, 2 }, { 1 } }, { posts(), delivered() })
  end)

  it("stay the parent's across a fork", function()
    local output = place
      :start([[
        local box = open()
        print(box:transaction(function(db)
          assert(db:insert_one("posts", { _id = 1 }))
          local child = system.fork()
          if child == 0 then
            print((select(2, db:insert_one("posts", { _id = 2 }))))
            box:close()
            os.exit(0)
          end
          assert(system.wait(child) == 0)
          return db:insert_one("posts", { _id = 3 })
        end))
      ]])
      :succeed()
    assert.equal("the transaction belongs to the parent process\n1\n", output)
    assert.same({ 1, 3 }, posts())
  end)
end)
