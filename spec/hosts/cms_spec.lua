local Site = require("spec.hosts.site")
local cms = require("outbox.cms")
local support = require("spec.support")

for layout, store in pairs(Site.LAYOUTS) do
  for mode, options in pairs({ together = {}, buffered = { buffered = true } }) do
    describe(("persisting %s, %s, on #%s"):format(mode, layout, store), function()
      local site, notices
      before_each(function()
        site, notices = Site.new(layout), {}
        cms.on_invalidate(site.box, function(change)
          notices[#notices + 1] = ("invalidate %s of %d"):format(
            change.action,
            site:count("entries")
          )
        end)
        site.box:listen("entryUpdated", function(change)
          notices[#notices + 1] = "updated " .. change.action
        end)
      end)

      local function persist(change, write)
        change.collection = "posts"
        return cms.persist_with_outbox(site.box, site.db, change, function()
          if type(write) == "string" then
            return site.host.run(write)
          end
          return write(change)
        end, options)
      end

      local INSERT = "INSERT INTO entries (n) VALUES (1)"

      it("gives one event for each mutation, and announces it after the commit", function()
        local created = { action = "create", data = { n = 1 }, user_id = "u1", tenant = "acme" }
        local rows, id = persist(created, function(change)
          change.id = 1.0
          return site.host.run(INSERT)
        end)
        assert.equal(1, rows)
        assert(persist({ action = "update", id = 1 }, "UPDATE entries SET n = 2"))
        assert(persist({ action = "delete", id = 1 }, "DELETE FROM entries"))
        support.drain(site.box)

        local first = site.events[1]
        assert.same({ "create", "update", "delete" }, support.pluck(site.events, "action"))
        assert.same(
          { id, "entry:create", "entry", "1", "acme" },
          { first.id, first.type, first.aggregate_type, first.aggregate_id, first.tenant }
        )
        assert.same(
          { collection = "posts", id = 1, action = "create", data = { n = 1 }, userId = "u1" },
          first.payload
        )
        assert.equal("integer", math.type(first.payload.id))
        assert.same({
          "invalidate create of 1",
          "updated create",
          "invalidate update of 1",
          "updated update",
          "invalidate delete of 0",
          "updated delete",
        }, notices)
      end)

      it("gives nothing for a write that fails or changes no row", function()
        local change = { action = "update", id = 1 }
        assert.equal(0, (persist(change, "UPDATE entries SET n = 2")))
        local rows, message = persist(change, "UPDATE nowhere SET n = 2")
        assert.is_nil(rows)
        assert.matches("nowhere", message)
        assert.is_nil((persist(change, function() end)))
        assert.is_false((persist(change, function()
          return false
        end)))
        assert.has_error(function()
          persist(change, error)
        end)
        assert.equal(0, site.box:pending_count())
        assert.same({}, notices)
      end)

      it("leaves no write behind whose event is refused", function()
        for problem, change in pairs({
          ["payload.data.n"] = { action = "create", id = 1, data = { n = 0 / 0 } },
          ["tenant"] = { action = "create", id = 1, tenant = "" },
          ["change.id"] = { action = "create", id = 1.5 },
          ["change.action"] = { action = "upsert", id = 1 },
        }) do
          assert.error_matches(function()
            persist(change, INSERT)
          end, problem)
        end
        assert.equal(0, site:count("entries"))
      end)

      it("gives nothing when an enclosing transaction rolls back", function()
        site.db:transaction(function()
          assert(persist({ action = "create", id = 1 }, INSERT))
          return false
        end)
        assert.equal(0, site.box:pending_count())
        assert.same({}, notices)
      end)

      it("gives nothing when the host rolls back a transaction of its own", function()
        assert(site.host.run("BEGIN"))
        assert(persist({ action = "create", id = 1 }, INSERT))
        assert(site.host.run("ROLLBACK"))
        assert.equal(0, site.box:pending_count())
      end)

      it("still writes under DISABLE_OUTBOX", function()
        support.setenv("DISABLE_OUTBOX", "true")
        site.box = site.place:open()
        site.db = assert(site.box:attach(site.host.raw))
        assert.same({ 1 }, { persist({ action = "create", id = 1 }, INSERT) })
        assert.equal(1, site:count("entries"))
        assert.equal(0, site.box:pending_count())
      end)
    end)
  end
end

describe("after_mutation", function()
  local change = { action = "update", collection = "posts", id = "a" }

  it("emits unless that is skipped, even if a hook raises", function()
    local place, heard = support.place(), 0
    local box = place:open()
    cms.on_invalidate(box, function()
      error("the cache is down")
    end)
    local unlisten = box:listen("entryUpdated", function()
      heard = heard + 1
    end)
    assert.is_nil(cms.after_mutation(box, change, { skip_outbox = true }))
    assert.equal(0, box:pending_count())
    unlisten()
    assert.equal("entry:update", box:get(cms.after_mutation(box, change)).type)
    assert.same({ 1, 1, 2 }, { heard, box:pending_count(), #place:logged("the cache is down") })
  end)
end)

describe("boot", function()
  it("starts polling, unless BENCHMARK is true, which turns no emit off", function()
    local place = support.place()
    local box = place:open()
    support.setenv("BENCHMARK", "true")
    assert.is_false(cms.boot(box, { handlers = "no.such.module" }))
    local id = assert(box:emit("entry:create", "entry", 1, { n = 1 }))
    support.setenv("BENCHMARK", "false")
    support.setenv("SEEN", place.dir .. "/seen")
    assert(cms.boot(box, { handlers = "spec.hosts.noting" }))
    support.wait_for("the delivery", function()
      return box:get(id).status == "delivered"
    end)
  end)
end)
