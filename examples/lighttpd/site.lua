-- lighttpd runs this for each request:
--   POST /entries/COLLECTION, PUT or DELETE /entries/COLLECTION/ID, GET /entries/COLLECTION/ID
local cms = require("outbox.cms")
local outbox = require("outbox")

local r = lighty.r -- luacheck: read globals lighty

local function open_site()
  local data = assert(os.getenv("CMS_DATA"))
  local conn = assert(require("luasql.sqlite3").sqlite3():connect(data .. "/cms.db"))
  local box = assert(outbox.open(data .. "/outbox.db"))
  local site = { conn = conn, box = box, db = assert(box:attach(conn)) }
  assert(conn:execute([[CREATE TABLE IF NOT EXISTS entries
    (id INTEGER PRIMARY KEY AUTOINCREMENT, collection TEXT NOT NULL, data TEXT NOT NULL)]]))
  return site
end

-- Each request gets fresh globals, but the script's own Lua state lasts.
package.loaded.site = package.loaded.site or open_site()
local site = package.loaded.site
local conn, box = site.conn, site.box

local function respond(status, headers, body)
  for name, value in pairs(headers) do
    r.resp_header[name] = value
  end
  r.resp_body.set({ body })
  return status
end

local function reply(status, value)
  return respond(status, { ["Content-Type"] = "application/json" }, outbox.encode(value))
end

local function quote(text)
  return "'" .. conn:escape(text) .. "'"
end

local function where(entry)
  return (" WHERE collection = %s AND id = %d"):format(quote(entry.collection), entry.id)
end

local writes = {}

function writes.create(change)
  local values = quote(change.collection) .. ", " .. quote(outbox.encode(change.data))
  local rows, message = conn:execute("INSERT INTO entries VALUES (NULL, " .. values .. ")")
  change.id = math.tointeger(conn:getlastautoid())
  return rows, message
end

function writes.update(change)
  return conn:execute(
    "UPDATE entries SET data = " .. quote(outbox.encode(change.data)) .. where(change)
  )
end

function writes.delete(change)
  return conn:execute("DELETE FROM entries" .. where(change))
end

local function mutate(change, body)
  if change.action ~= "delete" then
    local is_json, data = pcall(outbox.decode, body)
    if not is_json then
      return reply(400, { error = data })
    end
    change.data = data
  end
  local rows, event = cms.persist_with_outbox(box, site.db, change, writes[change.action])
  if not rows then
    return reply(503, { error = event })
  elseif rows == 0 then
    return reply(404, { error = "no such entry" })
  end
  return reply(change.action == "create" and 201 or 200, { id = change.id, event = event })
end

local function show(entry)
  local cursor = assert(conn:execute("SELECT data FROM entries" .. where(entry)))
  local data = cursor:fetch()
  cursor:close()
  return data and reply(200, outbox.json(data)) or reply(404, { error = "no such entry" })
end

local function show_dashboard(method, body)
  site.dashboard = site.dashboard
    or require("outbox.dashboard")(box, {
      authorize = function(request)
        return request.user ~= nil
      end,
    })
  local response = site.dashboard({
    method = method,
    query = r.req_attr["uri.query"],
    headers = r.req_header,
    body = body,
    user = r.req_env.REMOTE_USER,
  })
  return respond(response.status, response.headers, response.body)
end

if not r.req_body.collect then
  return 0 -- lighttpd runs the script again when it has the whole body
end
local method, path = r.req_attr["request.method"], r.req_attr["uri.path"]
-- lighttpd 1.4.69 can put the request's head before its body.
local body = r.req_body.len > 0 and r.req_body.get:sub(-r.req_body.len) or ""
local collection, id = path:match("^/entries/(%a+)/?(%d*)$")
local entry = { collection = collection, id = id and math.tointeger(id) }

if path == "/admin/outbox" then
  return show_dashboard(method, body)
elseif path == "/admin/metrics" then
  return respond(200, { ["Content-Type"] = "text/plain; version=0.0.4" }, assert(box:metrics()))
elseif entry.id and method == "GET" then
  return show(entry)
elseif entry.id then
  entry.action = ({ PUT = "update", DELETE = "delete" })[method]
elseif id == "" and method == "POST" then
  entry.action = "create"
end
return entry.action and mutate(entry, body) or reply(404, { error = "no such route" })
