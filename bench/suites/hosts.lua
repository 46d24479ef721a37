-- What the outbox costs a host's write path, beside doing the same by hand through the same driver.
--
-- A transaction inserts one entry and its event. By hand, the event is cjson.encode and an INSERT
-- into a plain table of the host's, prepared once where the driver can. A buffered write is timed
-- beside the bare INSERT, with the flusher running. Contenders take turns in blocks, so that the
-- disk's moods hit both alike, and each figure is the median block. No worker runs meanwhile.
--
-- The targets are for each database's default durability. The rows "without fsync" have none: they
-- show what is left when a commit is nearly free.
local cjson = require("cjson")
local cms = require("outbox.cms")
local connections = require("spec.hosts.connections")
local harness = require("bench.harness")
local outbox = require("outbox")
local support = require("spec.support")

-- Microseconds for one call of each.
local function race(blocks, calls, ours, theirs)
  local samples, seq = { [ours] = {}, [theirs] = {} }, 0
  local function block(fn)
    for _ = 1, calls do
      seq = seq + 1
      fn(seq)
    end
  end
  for _ = 1, harness.scaled(blocks) * harness.RUNS do
    for _, fn in ipairs({ ours, theirs }) do
      table.insert(samples[fn], harness.time(block, fn) * 1000 / calls)
    end
  end
  return harness.quantile(samples[ours], 0.5), harness.quantile(samples[theirs], 0.5)
end

local function report(measure, beside, at_most, ours, theirs)
  local row = { measure = measure, unit = "µs", ours = ours, theirs = theirs, beside = beside }
  row.at_most = at_most
  harness.report(row)
  support.clean_up()
end

local KEYS = {
  sqlite = "INTEGER PRIMARY KEY",
  postgres = "bigserial PRIMARY KEY",
  mariadb = "bigint AUTO_INCREMENT PRIMARY KEY",
}
local BY_HAND = "INSERT INTO by_hand (type, aggregate_type, aggregate_id, payload, created_at)"

local function create_tables(store, url)
  local host = connections.luasql(store, url)
  assert(host.run(("CREATE TABLE entries (id %s, title text)"):format(KEYS[store])))
  local columns =
    "type text, aggregate_type text, aggregate_id text, payload text, created_at bigint"
  assert(host.run(("CREATE TABLE by_hand (id %s, %s)"):format(KEYS[store], columns)))
  host.raw:close()
end

-- Each returns a function that writes an entry, and one that does so with its event, by hand.
local writers = {}

function writers.luasql(conn)
  local function write(seq)
    return assert(conn:execute(("INSERT INTO entries (title) VALUES ('entry %d')"):format(seq)))
  end
  local insert = BY_HAND .. " VALUES ('order.created', 'order', '%d', '%s', %d)"
  return write,
    function(seq)
      assert(conn:execute("BEGIN"))
      write(seq)
      local json = conn:escape(cjson.encode(harness.event(seq)))
      assert(conn:execute(insert:format(seq, json, os.time())))
      assert(conn:execute("COMMIT"))
    end
end

function writers.luadbi_by_default(conn)
  local entry = assert(conn:prepare("INSERT INTO entries (title) VALUES (?)"))
  local event = assert(conn:prepare(BY_HAND .. " VALUES ('order.created', 'order', ?, ?, ?)"))
  support.defer(function()
    return entry:close() and event:close()
  end)
  local function write(seq)
    return assert(entry:execute("entry " .. seq))
  end
  return write,
    function(seq)
      write(seq)
      assert(event:execute(tostring(seq), cjson.encode(harness.event(seq)), tostring(os.time())))
      assert(conn:commit())
    end
end

local function open_site(store, kind, sync)
  local place = support.place(store)
  local url = store == "sqlite" and place.dir .. "/host.db" or place.url
  create_tables(store, url)
  local box, host = place:open({ sync = sync }), connections[kind](store, url)
  support.defer(function()
    host.raw:close()
  end)
  local db = assert(box:attach(host.raw))
  if sync == "normal" then
    assert(host.run("PRAGMA synchronous = NORMAL"))
  end
  return box, db, writers[kind](host.raw)
end

local function transactions(store, kind, sync)
  local box, db, write, by_hand = open_site(store, kind, sync)
  return race(200, 4, function(seq)
    assert(db:transaction(function()
      write(seq)
      box:emit("order.created", "order", seq, harness.event(seq), nil, { transaction = db })
    end))
  end, by_hand)
end

local function buffered_writes(sync)
  local box, db, write = open_site("sqlite", "luasql", sync)
  local function change_of(seq)
    return { action = "create", collection = "orders", id = seq, data = harness.event(seq) }
  end
  return race(50, 128, function(seq) -- two flushes a block
    assert(cms.persist_with_outbox(box, db, change_of(seq), function()
      return write(seq)
    end, { buffered = true }))
  end, function(seq)
    write(change_of(seq).id)
  end)
end

-- Both files are in WAL mode, and nothing else has either open.
local function requests(sync)
  local dir = support.scratch_dir()
  local environment = require("luasql.sqlite3").sqlite3()
  create_tables("sqlite", dir .. "/host.db")
  local first = connections.luasql("sqlite", dir .. "/host.db")
  assert(first.run("PRAGMA journal_mode = WAL") and first.raw:close())
  assert(assert(outbox.open(dir .. "/outbox.db")):close())
  local insert = BY_HAND .. " VALUES ('order.created', 'order', '%d', '%s', %d)"
  return race(100, 1, function(seq)
    local box = assert(outbox.open(dir .. "/outbox.db", { sync = sync }))
    box:emit("order.created", "order", seq, harness.event(seq))
    assert(box:close())
  end, function(seq)
    local conn = assert(environment:connect(dir .. "/host.db"))
    assert(conn:execute("PRAGMA synchronous = " .. sync))
    assert(
      conn:execute(insert:format(seq, conn:escape(cjson.encode(harness.event(seq))), os.time()))
    )
    assert(conn:close())
  end)
end

harness.heading("Inside a host")
for _, store in ipairs(support.stores) do
  for _, driver in ipairs(KEYS[store] and { "LuaSQL", "LuaDBI" } or {}) do
    local kind = driver == "LuaSQL" and "luasql" or "luadbi_by_default"
    local measure = ("transaction with an emit, %s on %s"):format(driver, store)
    report(measure, "by hand", 1.25, transactions(store, kind, "full"))
  end
end
report(
  "the same, LuaSQL on sqlite, without fsync",
  "by hand",
  nil,
  transactions("sqlite", "luasql", "normal")
)
report("buffered persist_with_outbox", "bare write", 1.1, buffered_writes("full"))
report("the same without fsync", "bare write", nil, buffered_writes("normal"))
report("open, one emit, close", "LuaSQL", 3, requests("full"))
report('the same with sync = "normal"', "LuaSQL", 3, requests("normal"))
