local Site = require("spec.hosts.site")
local support = require("spec.support")

-- Nothing is closed by hand: closing the state must do it all.
local REQUEST = [[
  local box = assert(require("outbox").open(%q, { spool_dir = %q }))
  box:emit("entry:create", "entry", 1, { n = %d })
]]

local ENDINGS = {
  ["a buffered event"] = "",
  ["a polling thread"] = [[assert(box:start_polling(nil, { handlers = "spec.hosts.noting" }))]],
  ["a luv loop"] = [[assert(box:start_polling(nil, { loop = require("luv") }))]],
  ["a cqueues loop"] = [[
    local loop = require("cqueues").new()
    assert(box:start_polling(nil, { loop = loop }))
    assert(loop:step(0))
  ]],
}

describe("a host that closes a Lua state after each request", function()
  for what, ending in pairs(ENDINGS) do
    it("loses nothing and leaks nothing, with " .. what, function()
      local place = support.place()
      local host = place:start(
        [[
        local serve = require("spec.states")
        local function count(kind)
          local entries, total = uv.fs_scandir("/proc/self/" .. kind), 0
          while uv.fs_scandir_next(entries) do total = total + 1 end
          return total
        end
        local descriptors, threads
        for n = 1, 30 do
          serve(os.getenv("REQUEST"):format(url, dir .. "/spools", n))
          descriptors, threads = descriptors or count("fd"), threads or count("task")
        end
        assert(count("fd") == descriptors)
        repeat until count("task") <= threads -- one that was joined may linger a moment
      ]],
        { REQUEST = REQUEST .. ending, SEEN = place.dir .. "/seen" }
      )
      assert.equal("", host:succeed())
      assert.equal(30, #place:view())
    end)
  end
end)

for layout, store in pairs(Site.LAYOUTS) do
  describe(("a host that forks after open, %s, on #%s"):format(layout, store), function()
    it("commits and delivers every child's events once", function()
      local site = Site.new(layout)
      site.place
        :start(
          [[
        local connections = require("spec.hosts.connections")
        local box, children = open({ wait_ms = 60000 }), {}
        box:emit("entry:create", "entry", 0, { n = 0 })
        for child = 0, 2 do
          local pid = system.fork()
          if pid == 0 then
            local host = connections.luasql(os.getenv("STORE"), os.getenv("HOST_URL"))
            local db = assert(box:attach(host.raw))
            for n = child * 20 + 1, child * 20 + 20, 2 do
              assert(db:transaction(function()
                box:emit("entry:create", "entry", n, { n = n }, nil, { transaction = db })
              end))
              box:emit("entry:create", "entry", n + 1, { n = n + 1 })
            end
            os.exit(true, true)
          end
          children[#children + 1] = pid
        end
        for _, pid in ipairs(children) do assert(system.wait(pid) == 0) end
      ]],
          { STORE = store, HOST_URL = site.host_url }
        )
        :succeed()
      local delivered = site:delivered()
      table.sort(delivered)
      assert.same(support.range(0, 60), delivered)
    end)
  end)
end
