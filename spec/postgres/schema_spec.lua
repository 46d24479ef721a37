local helpers = require("spec.postgres.helpers")
local outbox = require("outbox")
local support = require("spec.support")

helpers.describe("the schema", function(store)
  local place

  before_each(function()
    place = support.place("postgres")
  end)

  local function relations()
    return helpers.value(place, "SELECT count(*) FROM pg_class WHERE relname LIKE 'svelty%'")
  end

  local function refusal(url, options)
    local box, message, code = outbox.open(url, options)
    assert.is_nil(box)
    return code .. ": " .. message
  end

  it("compresses long payloads with lz4", function()
    local box = place:open()
    box:emit("t", "entry", 1, ("long "):rep(2000))
    assert(box:flush())
    local sql = "SELECT pg_column_compression(payload) FROM svelty_outbox_events"
    assert.equal("lz4", helpers.value(place, sql))
  end)

  local function delivers(where)
    local box = where:open()
    local events = support.collect(box, "all", "*")
    box:emit("t", "entry", 1, { n = "Grüße 🌍" })
    support.drain(box)
    assert.same({ "Grüße 🌍" }, support.pluck(events))
    return box
  end

  it("is created once, however many processes are first", function()
    local holder = store.connect(place.url)
    holder:execute("SELECT pg_advisory_lock(1868722808, 0)"):close()
    local processes = {}
    for index = 1, 6 do
      processes[index] = place:start([[
        local box <close> = open({ wait_ms = 60000 })
        box:emit("t", "entry", 1, {})
      ]])
    end
    support.wait_for("all to have found no outbox", function()
      return #helpers.backends(place, "wait_event = 'advisory'") == #processes
    end)
    holder:close()
    for _, process in ipairs(processes) do
      assert.equal("", process:succeed())
    end
    assert.equal(#processes, #place:view())
  end)

  it("is not created with create = false", function()
    assert.matches("^not_found: .* holds no outbox", refusal(place.url, { create = false }))
    assert.equal(0, relations())
  end)

  it("is left alone when it is newer", function()
    place:open():close()
    store.query(place.url, "UPDATE svelty_outbox_format SET version = 99")
    assert.matches("^format: .* format 99", refusal(place.url))
    assert.equal(99, helpers.value(place, "SELECT version FROM svelty_outbox_format"))
  end)

  it("is left alone when it is somebody else's", function()
    store.query(place.url, "CREATE TABLE svelty_outbox (_id text)")
    assert.matches("^format: .* did not create", refusal(place.url))
    assert.equal(1, relations())
  end)

  it("is not left half made when a name is taken", function()
    store.query(place.url, "CREATE TABLE svelty_outbox_intake (mine text)")
    assert.matches("svelty_outbox_intake.* already exists", refusal(place.url))
    assert.equal(1, relations())
  end)

  it("goes where the search path says, apart from other outboxes", function()
    store.query(place.url, 'CREATE SCHEMA "Shop;1"')
    local shop = helpers.with(place, "options=-csearch_path%3D%22Shop;1%22")
    local box = delivers(shop)
    assert.equal(0, place:open():pending_count())
    assert.same({ 1, 0 }, { #shop:view(), #place:view() })

    store.query(place.url, helpers.insert(2):gsub("svelty", '"Shop;1".svelty'))
    assert.equal(1, support.drain(box).delivered)
  end)

  it("is found further down the search path", function()
    delivers(place)
    store.query(place.url, "CREATE SCHEMA first")
    helpers.with(place, "options=-csearch_path%3Dfirst,public"):open():close()
    assert.is_nil(helpers.value(place, "SELECT to_regclass('first.svelty_outbox')"))
  end)

  it("needs a schema to go in", function()
    local url = helpers.with(place, "options=-csearch_path%3Dmissing").url
    assert.matches("^not_found: .* no schema of the search_path", refusal(url))
  end)

  it("needs a database in UTF-8", function()
    store.create(place, "TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'")
    assert.matches("^format: .* is in LATIN1", refusal(place.url))
    assert.equal(0, relations())
  end)

  it("keeps its own settings over the database's", function()
    for _, setting in ipairs({
      "client_encoding = LATIN1",
      "default_transaction_isolation = serializable",
    }) do
      store.query(place.url, ("ALTER DATABASE %s SET %s"):format(place.database, setting))
    end
    local box = delivers(place)
    assert.equal(15, helpers.value(place, "SELECT length(payload) FROM svelty_outbox_events"))

    local column = "isolation text DEFAULT current_setting('transaction_isolation')"
    store.query(place.url, "TRUNCATE svelty_outbox_events")
    store.query(place.url, "ALTER TABLE svelty_outbox_events ADD " .. column)
    support.emit_many(box, 1)
    assert(box:flush())
    assert.equal(
      "read committed",
      helpers.value(place, "SELECT isolation FROM svelty_outbox_events")
    )
  end)

  it("works under a publication of all tables", function()
    store.query(place.url, "SET client_min_messages = error; CREATE PUBLICATION p FOR ALL TABLES")
    local box = delivers(place)
    store.query(place.url, helpers.insert(2))
    assert.equal(1, support.drain(box).delivered)
    assert.equal(2, box:cleanup(os.time() * 1000 + 60000))
  end)
end)
