package policy

import "testing"

func TestTheStricterOfOperatorAndTenantCounts(t *testing.T) {
	s := inMemory(t, nil)
	for _, c := range []struct {
		operator, tenant, want Effect
		rule                   string
	}{
		{Deny, Allow, Deny, "operator: theirs"}, {Approve, Allow, Approve, "operator: theirs"}, {Approve, Deny, Deny, "ours"},
		{Allow, Deny, Deny, "ours"}, {Allow, Approve, Approve, "ours"}, {Allow, Allow, Allow, "ours"},
	} {
		rules, err := CompileOperatorRules([]Rule{{Name: "theirs", When: "true", Effect: c.operator}, {Name: "later", When: "true", Effect: Deny}})
		s.SetOperatorRules(rules)
		own, failed := compile(defaultDocument().with(Document{Rules: []Rule{{Name: "ours", When: "true", Effect: c.tenant}}}), s.Current("acme"))
		if err != nil || failed != nil {
			t.Fatal(err, failed)
		}
		if got := own.Decide(callWith("{}")); got.Effect != c.want || got.Rule != c.rule {
			t.Errorf("%s above %s gave %+v", c.operator, c.tenant, got)
		}
	}
	broken, _ := CompileOperatorRules([]Rule{{Name: "typo", When: "tool ==", Effect: Allow}})
	if s.SetOperatorRules(broken); !s.Current("new").HasRules() || s.Current("new").Decide(callWith("{}")).Effect != Deny {
		t.Error("rules that can't be used let a call through")
	}
}
