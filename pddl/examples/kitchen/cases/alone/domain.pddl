; A person cooks, and a robot may fetch for them. Each carries one thing at a time, and only the
; person cooks. The counter has little room, so a thing fetched in error may have to be put away.
(define (domain kitchen)
  (:requirements :typing :negative-preconditions :numeric-fluents)
  (:types actor place item dish - object cook - actor)
  (:constants
    counter sink - place
    mug bowl pan teabag beans oats flour bread egg milk butter - item
    tea coffee porridge omelette pancakes french-toast - dish)
  (:predicates
    (at ?who - actor ?p - place) (holding ?who - actor ?i - item) (hands-free ?who - actor)
    (kept ?i - item ?p - place) (boiled) (served ?d - dish))
  (:functions (stock ?i - item) (laid-out ?i - item) (room) (cups-of-water))

  (:action walk
    :parameters (?who - actor ?from ?to - place)
    :precondition (and (at ?who ?from) (not (at ?who ?to)))
    :effect (and (not (at ?who ?from)) (at ?who ?to)))

  (:action take
    :parameters (?who - actor ?i - item ?p - place)
    :precondition (and (at ?who ?p) (kept ?i ?p) (hands-free ?who) (>= (stock ?i) 1))
    :effect (and (holding ?who ?i) (not (hands-free ?who)) (decrease (stock ?i) 1)))

  (:action put-away
    :parameters (?who - actor ?i - item ?p - place)
    :precondition (and (at ?who ?p) (kept ?i ?p) (holding ?who ?i))
    :effect (and (not (holding ?who ?i)) (hands-free ?who) (increase (stock ?i) 1)))

  (:action lay-out
    :parameters (?who - actor ?i - item)
    :precondition (and (at ?who counter) (holding ?who ?i) (>= (room) 1))
    :effect (and (not (holding ?who ?i)) (hands-free ?who)
                 (increase (laid-out ?i) 1) (decrease (room) 1)))

  (:action pick-up
    :parameters (?who - actor ?i - item)
    :precondition (and (at ?who counter) (hands-free ?who) (>= (laid-out ?i) 1))
    :effect (and (holding ?who ?i) (not (hands-free ?who))
                 (decrease (laid-out ?i) 1) (increase (room) 1)))

  (:action fill-kettle
    :parameters (?who - cook)
    :precondition (and (at ?who sink) (hands-free ?who) (<= (cups-of-water) 2))
    :effect (and (increase (cups-of-water) 1) (not (boiled))))

  (:action boil
    :parameters (?who - cook)
    :precondition (and (at ?who sink) (>= (cups-of-water) 1) (not (boiled)))
    :effect (boiled))

  (:action make-tea
    :parameters (?who - cook)
    :precondition (and (at ?who counter) (boiled) (>= (cups-of-water) 1)
                       (>= (laid-out mug) 1) (>= (laid-out teabag) 1) (>= (laid-out milk) 1))
    :effect (served tea))

  (:action make-coffee
    :parameters (?who - cook)
    :precondition (and (at ?who counter) (boiled) (>= (cups-of-water) 1)
                       (>= (laid-out mug) 1) (>= (laid-out beans) 1) (>= (laid-out milk) 1))
    :effect (served coffee))

  (:action make-porridge
    :parameters (?who - cook)
    :precondition (and (at ?who counter) (boiled) (>= (cups-of-water) 2)
                       (>= (laid-out bowl) 1) (>= (laid-out oats) 2) (>= (laid-out milk) 1))
    :effect (served porridge))

  (:action make-omelette
    :parameters (?who - cook)
    :precondition (and (at ?who counter) (>= (laid-out pan) 1) (>= (laid-out egg) 3)
                       (>= (laid-out butter) 1))
    :effect (served omelette))

  (:action make-pancakes
    :parameters (?who - cook)
    :precondition (and (at ?who counter) (>= (laid-out pan) 1) (>= (laid-out bowl) 1)
                       (>= (laid-out egg) 1) (>= (laid-out flour) 1) (>= (laid-out milk) 1))
    :effect (served pancakes))

  (:action make-french-toast
    :parameters (?who - cook)
    :precondition (and (at ?who counter) (>= (laid-out pan) 1) (>= (laid-out egg) 1)
                       (>= (laid-out bread) 2) (>= (laid-out butter) 1))
    :effect (served french-toast)))
