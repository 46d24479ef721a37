-- A small CMS. Each write commits together with its event, which then reaches a search index, a
-- newsletter and a shop's webhook, whatever fails on the way. Run it with `make demo`.
local cms = require("outbox.cms")
local luasql = require("luasql.sqlite3")
local outbox = require("outbox")
local start_receiver = require("examples.demo_receiver")
local uv = require("luv")

local function say(who, format, ...)
  print(("  %-11s" .. format):format(who, ...))
end

local dir = assert(uv.fs_mkdtemp(uv.os_tmpdir() .. "/outbox-demo-XXXXXX"))

-- The CMS has its own database, and the outbox has a file beside it.

local sqlite = luasql.sqlite3()
local conn = assert(sqlite:connect(dir .. "/cms.db"))
assert(conn:execute("CREATE TABLE posts (id INTEGER PRIMARY KEY, title TEXT NOT NULL UNIQUE)"))

local box = assert(outbox.open(dir .. "/outbox.db", {
  allow_networks = "127.0.0.1", -- by default, webhooks reach only public addresses
  retry = { attempts = 3, base_ms = 50 },
  log = function(level, message)
    say(level, "%s", message)
  end,
}))
local db = assert(box:attach(conn))

local STATEMENTS = {
  create = "INSERT INTO posts (id, title) VALUES ($id, '$title')",
  update = "UPDATE posts SET title = '$title' WHERE id = $id",
  delete = "DELETE FROM posts WHERE id = $id",
}

local function write(action, id, title)
  local change = { action = action, collection = "posts", id = id, data = { title = title } }
  local values = { id = id, title = title and conn:escape(title) }
  local written, problem = cms.persist_with_outbox(box, db, change, function()
    return conn:execute((STATEMENTS[action]:gsub("%$(%a+)", values)))
  end)
  say("cms", "%s post %d: %s", action, id, written and "committed" or problem)
end

-- Three subscriptions. Each has its own retries, and none holds up another.

local index_outages = 0
assert(box:subscribe("search", "entry:*", function(event)
  if index_outages > 0 then
    index_outages = index_outages - 1
    return nil, "the index is restarting"
  end
  say(
    "search",
    "%s post %s, on attempt %d",
    event.payload.action,
    event.aggregate_id,
    event.attempt
  )
end))

local has_template = true
assert(box:subscribe("newsletter", "entry:create", function(event)
  if not has_template then
    return nil, "the template is missing"
  end
  say("newsletter", "announces %q", event.payload.data.title)
end))

local secret
local url = start_receiver(function(headers, body)
  if not outbox.verify(secret, headers, body) then
    return 401
  end
  local message = outbox.decode(body)
  say("shop", "got %s of post %d, with a good signature", message.type, message.data.id)
  return 200
end)
secret = assert(box:webhook("shop", {
  url = url,
  events = { ["entry:create"] = "post.created", ["entry:delete"] = "post.deleted" },
}))

-- Deliveries are made on the CMS's own event loop.

assert(box:start_polling(5000, { loop = uv }))

local function scene(title, act)
  print("\n" .. title)
  act()
  while box:pending_count() > 0 do
    uv.run("nowait")
    uv.sleep(5)
  end
  uv.run("nowait")
end

scene("A write and its event commit together.", function()
  write("create", 1, "Hello, world")
end)

scene("A write that fails has no event.", function()
  write("create", 2, "Hello, world")
end)

scene("A handler fails twice and recovers. The post's later event waits its turn.", function()
  index_outages = 2
  write("update", 1, "Hello again")
  write("delete", 1)
end)

scene("A handler keeps failing, and its delivery becomes a dead letter.", function()
  has_template = false
  write("create", 2, "Spring sale")
end)

scene("Once the cause is mended, the dead letter is retried, for that handler alone.", function()
  has_template = true
  say("operator", "retries %d delivery", assert(box:retry({ subscription = "newsletter" })))
end)

local stats = assert(box:stats())
print(
  ("\nEvents: %d delivered, %d failed, %d pending."):format(
    stats.delivered,
    stats.failed,
    stats.pending
  )
)

assert(box:close())
uv.run("nowait") -- lets luv finish closing the handles that polled
conn:close()

local function remove(path)
  for name in uv.fs_scandir_next, uv.fs_scandir(path) do
    if not os.remove(path .. "/" .. name) then
      remove(path .. "/" .. name)
    end
  end
  assert(os.remove(path))
end
remove(dir)
