local Site = require("spec.hosts.site")
local connections = require("spec.hosts.connections")

if Site.LAYOUTS.mariadb then
  describe("a host without autocommit on #mariadb", function()
    it("cannot commit an event whose transaction was lost", function()
      local site = Site.new("mariadb")
      site.host.raw:setautocommit(false)
      assert.is_nil(site.db:transaction(function()
        site.host.run("ROLLBACK") -- as a deadlock does
        site:emit(1)
      end))
      site:commit(2)
      assert.equal(0, site:count("entries"))
      assert(site.host.raw:commit())
      assert.same({ 2 }, site:delivered())
    end)
  end)
end

for layout, store in pairs(Site.LAYOUTS) do
  for _, kind in ipairs(store ~= "sqlite" and connections.KINDS or {}) do
    describe(("attaching by %s on #%s"):format(kind, store), function()
      it("refuses another database, with an outbox of its own or without", function()
        local site, elsewhere = Site.new(layout, kind), Site.new(layout, kind)
        local db, message, code = site.box:attach(elsewhere.host.handle)
        assert.same({ nil, "invalid" }, { db, code })
        assert.matches("not to the outbox's own database.*another outbox", message)

        elsewhere:settle()
        assert(elsewhere:connect().run("ALTER TABLE svelty_outbox_state RENAME TO unrelated"))
        assert.matches(
          "not to the outbox's own database",
          select(2, site.box:attach(elsewhere.host.handle))
        )
        assert(elsewhere.host.run("SELECT count(*) FROM entries"))
      end)

      it("refuses another kind of database", function()
        local site, embedded = Site.new(layout, kind), Site.new("beside", kind)
        assert.equal("invalid", select(3, site.box:attach(embedded.host.handle)))
        assert.equal("invalid", select(3, embedded.box:attach(site.host.handle)))
      end)
    end)
  end
end
