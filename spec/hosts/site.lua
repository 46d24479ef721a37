-- A site is a host with a table of entries, a box, and a subscription that collects every event.
local connections = require("spec.hosts.connections")
local support = require("spec.support")

local Site = {}
Site.__index = Site

function Site:connect(kind)
  local host = connections[kind or "luasql"](self.store, self.host_url)
  support.defer(function()
    host.raw:close()
  end)
  return host
end

-- One value, as a connection of its own sees it.
function Site:committed(sql)
  local host = connections.luasql(self.store, self.host_url)
  local value, message = host.run(sql)
  host.raw:close()
  return assert(value, message)
end

-- Ends the transaction that the driver keeps open, if it does.
function Site:settle()
  return self.host.always_open and self.host.raw:commit()
end

function Site:count(name)
  return tonumber(self:committed("SELECT count(*) FROM " .. name))
end

function Site:emit(n, db)
  return self.box:emit("entry:create", "entry", n, { n = n }, nil, { transaction = db or self.db })
end

-- Writes entry `n` and its event.
function Site:write(n)
  assert(self.host.run(("INSERT INTO entries (n) VALUES (%d)"):format(n)))
  return self:emit(n)
end

function Site:commit(n)
  return assert(self.db:transaction(self.write, self, n))
end

-- Drains, and returns the `n` of every event so far.
function Site:delivered()
  support.drain(self.box)
  return support.pluck(self.events)
end

local KEYS = {
  sqlite = "INTEGER PRIMARY KEY",
  postgres = "serial PRIMARY KEY",
  mariadb = "int AUTO_INCREMENT PRIMARY KEY",
}

-- `layout` is "beside" or "inside" for SQLite, or else the server's name.
function Site.new(layout, kind, options)
  local store = KEYS[layout] and layout or "sqlite"
  local place = support.place(store)
  local site = setmetatable({ store = store, place = place }, Site)
  site.host_url = layout == "beside" and place.dir .. "/host.db" or place.url
  site.intake = store == "sqlite" and "svelty_outbox_intake_rows" or "svelty_outbox_intake"
  local creator = connections.luasql(store, site.host_url)
  assert(creator.run(("CREATE TABLE entries (id %s, n int UNIQUE)"):format(KEYS[store])))
  creator.raw:close()
  site.box = place:open(options)
  site.events = support.collect(site.box, "all", "*")
  site.host = site:connect(kind)
  site.db = assert(site.box:attach(site.host.handle))
  return site
end

-- Each layout, with the tag of its store.
Site.LAYOUTS = { beside = "sqlite", inside = "sqlite" }
for _, store in ipairs(support.stores) do
  if store ~= "sqlite" and KEYS[store] then
    Site.LAYOUTS[store] = store
  end
end

return Site
