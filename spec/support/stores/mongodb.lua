local outbox = require("outbox")
local support = require("spec.support")
local uv = require("luv")

-- Or libmongoc would leave a file in /dev/shm for each process that a spec kills.
uv.os_setenv("MONGOC_DISABLE_SHM", "1")

local store = { connect = require("spec.mongodb.client") }

local server_url = assert(os.getenv("OUTBOX_TEST_MONGODB"))

function store.url_of(database)
  local address, options = server_url:match("^(.-//[^/]*)/?[^?]*%??(.*)$")
  return ("%s/%s?%s"):format(address, database, options)
end

-- Runs a command, whose name is its first field, on a client. Returns the reply.
function store.run(client, database, name, value, fields)
  local rest = fields and "," .. outbox.encode(fields):sub(2) or "}"
  local command = ("{%q:%s%s"):format(name, outbox.encode(value), rest)
  local reply = outbox.decode(assert(client:run(database, command)))
  return assert(not reply.writeErrors and reply, reply.writeErrors and reply.writeErrors[1].errmsg)
end

-- Likewise, on a connection of its own, which no restart can have broken.
function store.command(place, name, value, fields)
  local client <close> = store.connect(place.url)
  return store.run(client, place.database, name, value, fields)
end

-- All documents of a collection, in order of `_id`.
function store.documents(place, collection)
  local client <close> = store.connect(place.url)
  local query, documents = { sort = { _id = 1 } }, {}
  local cursor = store.run(client, place.database, "find", collection, query).cursor
  while true do
    local batch = cursor.firstBatch or cursor.nextBatch
    table.move(batch, 1, #batch, #documents + 1, documents)
    if cursor.id == 0 then
      return documents
    end
    local id = { ["$numberLong"] = tostring(cursor.id) }
    cursor = store.run(client, place.database, "getMore", id, { collection = collection }).cursor
  end
end

-- A transaction of a process that was killed would hold this up for a minute.
function store.drop(place)
  if not pcall(store.command, place, "dropDatabase", 1, { maxTimeMS = 1000 }) then
    store.command(place, "killSessions", outbox.array())
    store.command(place, "dropDatabase", 1)
  end
end

function store.create(place)
  place.database = ("outbox_spec_%016x"):format(math.random(0))
  place.url = store.url_of(place.database)
  place.spool_dir = place.dir .. "/spool"
  support.defer(function()
    store.drop(place)
  end)
end

function store.view(place)
  local rows = store.documents(place, "svelty_outbox")
  for _, row in ipairs(rows) do
    for column, value in pairs(row) do
      row[column] = value ~= outbox.null and value or nil
    end
  end
  return rows
end

-- An id that may repeat goes in `eventId`, since no collection takes an `_id` twice.
function store.insert_intake(place, row)
  local document = {}
  for column, value in pairs(row) do
    local is_number = column == "createdAt" or column == "delayMs"
    document[column == "_id" and "eventId" or column] = is_number and tonumber(value) or value
  end
  store.command(place, "insert", "svelty_outbox_intake", { documents = { document } })
end

for _, verb in ipairs({ "stop", "start", "restart" }) do
  store[verb] = function()
    support.run("bin/server-mongodb " .. verb)
  end
end

return store
