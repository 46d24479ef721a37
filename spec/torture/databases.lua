-- The host's own table of things, and the view, on each kind of store.
local connections = require("spec.hosts.connections")

local DIALECTS = {
  sqlite = { key = "INTEGER PRIMARY KEY", last_id = "SELECT last_insert_rowid()" },
  postgres = { key = "serial PRIMARY KEY", last_id = "SELECT lastval()" },
  mariadb = { key = "int AUTO_INCREMENT PRIMARY KEY", last_id = "SELECT last_insert_id()" },
}

local function connect(store, url)
  local connection = connections.luasql(store, url)
  return setmetatable(connection, {
    __close = function()
      connection.raw:close()
    end,
  })
end

local function each_row(store, url, query, visit)
  local connection <close> = connect(store, url)
  local cursor, row = assert(connection.raw:execute(query)), {}
  while cursor:fetch(row, "n") do
    visit(table.unpack(row))
  end
end

local sql = {}

function sql.create(run)
  local connection <close> = connect(run.store, run.host_url)
  local create = "CREATE TABLE things (id %s, stream int, n int)"
  assert(connection.run(create:format(DIALECTS[run.store].key)))
end

function sql.attach(run, box)
  local host = connect(run.store, run.host_url)
  host.db, host.has_savepoints = assert(box:attach(host.raw)), true
  function host.insert(stream, n)
    assert(host.run(("INSERT INTO things (stream, n) VALUES (%d, %d)"):format(stream, n)))
  end
  function host.last_insert_id()
    return assert(host.run(DIALECTS[run.store].last_id))
  end
  return host
end

-- Calls `visit(stream, n)` for each row that the hosts have committed.
function sql.each_thing(run, _, visit)
  each_row(run.store, run.host_url, "SELECT stream, n FROM things", visit)
end

-- Calls `visit(id, type, aggregate_id, payload, status)` for each row of the view.
function sql.each_event(run, _, visit)
  local query = "SELECT _id, eventType, aggregateId, payload, status FROM svelty_outbox"
  each_row(run.store, run.url, query, visit)
end

local function nothing() end

local mongodb = {}

function mongodb.create(_, place)
  place.store.command(place, "create", "things")
end

function mongodb.attach(_, box)
  local host = { db = assert(box:attach()), last_insert_id = nothing }
  function host.insert(stream, n)
    assert(host.db:insert_one("things", { stream = stream, n = n }))
  end
  return setmetatable(host, { __close = nothing })
end

-- In batches that are small enough to decode.
local function each_document(place, collection, visit)
  local client <close> = place.store.connect(place.url)
  local cursor = place.store.run(client, place.database, "find", collection).cursor
  while true do
    for _, document in ipairs(cursor.firstBatch or cursor.nextBatch) do
      visit(document)
    end
    if cursor.id == 0 then
      return
    end
    local id = { ["$numberLong"] = tostring(cursor.id) }
    local fields = { collection = collection, batchSize = 1000 }
    cursor = place.store.run(client, place.database, "getMore", id, fields).cursor
  end
end

function mongodb.each_thing(_, place, visit)
  each_document(place, "things", function(thing)
    visit(thing.stream, thing.n)
  end)
end

function mongodb.each_event(_, place, visit)
  each_document(place, "svelty_outbox", function(row)
    visit(row._id, row.eventType, row.aggregateId, row.payload, row.status)
  end)
end

return { sqlite = sql, postgres = sql, mariadb = sql, mongodb = mongodb }
