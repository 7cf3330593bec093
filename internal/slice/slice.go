// Package slice has what the standard slices package lacks.
package slice

import "slices"

// Without returns a copy of all, in its order, less the items that are in unwanted.
func Without[List ~[]Item, Item comparable](all List, unwanted []Item) List {
	return slices.DeleteFunc(slices.Clone(all), func(item Item) bool { return slices.Contains(unwanted, item) })
}
