; While Sally was out, Anne swapped the marble and the doll.
;   basket - rug - door - window - box
(define (problem playroom)
  (:domain sally-anne)
  (:objects basket rug door window box - spot marble doll - toy)
  (:init
    (at door)
    (beside basket rug) (beside rug door) (beside door window) (beside window box)
    (beside rug basket) (beside door rug) (beside window door) (beside box window)
    (in marble box) (in doll basket))
  (:goal (holding marble)))
